// Buttons and forms. Anything with `data-post` posts JSON there.

import { byId } from "./dom.js";
import { Refused, explain, pause, post, request, trouble } from "./server.js";

const MORE = 100_000;

export async function act(control, body, send = post) {
  if (control.ariaBusy) return false;
  const problem = control.querySelector(".problem");
  problem?.replaceChildren();
  control.ariaBusy = "true";
  let next = control.dataset.then;
  try {
    next = (await send(control.dataset.post, body)).headers.get("location") ?? next;
  } catch (error) {
    if (problem) problem.textContent = explain(error);
    else trouble(error);
    return false;
  } finally {
    control.ariaBusy = null;
  }
  byId("trouble").replaceChildren();
  dispatchEvent(new Event("refresh"));
  if (next) location.assign(next);
  return true;
}

function upload(form, { file, ...query }) {
  const limit = Number(form.elements.file.dataset.limit);
  if (file.size > limit) throw new Refused(413, `The file is larger than the limit of ${limit} bytes.`);
  return request(`${form.dataset.post}?${new URLSearchParams(query)}`, { method: "POST", body: file });
}

addEventListener("submit", (event) => {
  const form = event.target;
  if (!form.matches("[data-post]:not(.composer)")) return;
  event.preventDefault();
  const fields = Object.fromEntries(new FormData(form, event.submitter));
  // Numbers and truth values, which a form has as text.
  for (const name of Object.keys(fields)) {
    if (form.querySelector(`[name=${name}][data-json]`)) fields[name] = JSON.parse(fields[name]);
  }
  if (fields.file) act(form, fields, () => upload(form, fields));
  else act(form, fields);
});

function edit(form, on) {
  const { args } = form.elements;
  form.toggleAttribute("data-editing", on);
  form.querySelector(".problem").replaceChildren();
  args.value = args.defaultValue;
  (on ? args : form.querySelector("[data-edit=on]")).focus();
}

// The characters that each "Show more" has yet to show.
const unshown = new WeakMap();

async function showMore(button) {
  if (!unshown.has(button)) {
    const { more, from } = button.dataset;
    // The server counts code points.
    const start = new RegExp(`^.{${from}}`, "su");
    unshown.set(button, request(more).then(async (r) => ({ text: (await r.text()).replace(start, "") })));
  }
  const left = await unshown.get(button);
  const end = left.text.codePointAt(MORE - 1) > 0xffff ? MORE + 1 : MORE;
  const part = Object.assign(document.createElement("div"), { textContent: left.text.slice(0, end) });
  left.text = left.text.slice(end);
  button.closest(".field").querySelector(".rest").append(part);
  button.hidden = !left.text;
}

addEventListener("click", (event) => {
  const source = event.target.closest("a.evidence[href^='#']");
  byId(source?.hash.slice(1))?.querySelector("details")?.setAttribute("open", "");
  const button = event.target.closest("button");
  // A button goes once it has acted, so the second half of a double click could land on another.
  if (button?.matches("[name], [data-post]") && event.detail > 1) return event.preventDefault();
  if (button?.dataset.post) act(button, JSON.parse(button.dataset.body ?? "{}"));
  if (button?.dataset.edit) edit(button.form, button.dataset.edit === "on");
  if (button?.dataset.more) {
    showMore(button).catch((error) => {
      unshown.delete(button);
      trouble(error);
    });
  }
});

addEventListener("keydown", (event) => {
  const { target, key } = event;
  if (event.isComposing) return;
  if (key === "Escape" && target.matches("[data-editing] textarea")) edit(target.form, false);
});

addEventListener("change", ({ target }) => {
  // Not while the keyboard is stepping through the options.
  if (target.matches(".filters select:hover")) target.form.requestSubmit();
});

// The cards whose opening is recorded, or will be.
const opened = new WeakSet();

async function noteOpened(details) {
  if (!details.open || !details.dataset.expanded || opened.has(details)) return;
  opened.add(details);
  const card = details.parentElement;
  // The log takes no feedback on a call that is still being written.
  while (card.isConnected && card.dataset.state === "preparing") await pause(250);
  // It is a statistic, so the reader is not bothered if it is refused.
  post(details.dataset.expanded, { kind: "expanded", call: card.dataset.call }).catch(() => opened.delete(details));
}

addEventListener("toggle", ({ target }) => noteOpened(target), { capture: true });
