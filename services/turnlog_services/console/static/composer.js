// Writing a message, with files that are picked, pasted or dropped.

import { act } from "./controls.js";
import { byId } from "./dom.js";
import { Refused, post } from "./server.js";

function base64(file) {
  return new Promise((resolve, reject) => {
    const reader = new FileReader();
    reader.onload = () => resolve(reader.result.slice(reader.result.lastIndexOf(",") + 1));
    reader.onerror = () => reject(new Refused(422, `${file.name} could not be read.`));
    reader.readAsDataURL(file);
  });
}

// The server checks too, but only after the upload.
function objection(files, { count, each, body }) {
  const mib = (bytes) => `${Math.floor(bytes / 2 ** 20)} MiB`;
  const large = files.find((file) => file.size > each);
  if (large) return `${large.name} is larger than the limit of ${mib(each)}.`;
  if (files.length > count) return `A message has at most ${count} files.`;
  const room = body * 0.75;
  return files.reduce((sum, file) => sum + file.size, 0) > room ? `A message's files have at most ${mib(room)} in all.` : "";
}

export function compose(form) {
  const [box, picker] = [form.elements.text, form.querySelector("[type=file]")];
  let chosen = [];
  // A message keeps its id until it is known to have arrived, so that sending it again is safe.
  let draft = {};

  function chip(file) {
    const item = form.querySelector("template").content.firstChild.cloneNode(true);
    item.firstChild.textContent = file.name;
    item.lastChild.ariaLabel = `Remove ${file.name}`;
    item.lastChild.onclick = () => choose(chosen.filter((other) => other !== file));
    return item;
  }

  function show(files) {
    chosen = files;
    box.required = !files.length;
    form.querySelector(".chosen").replaceChildren(...files.map(chip));
  }

  function choose(files) {
    const problem = objection(files, picker.dataset);
    form.querySelector(".problem").textContent = problem;
    if (!problem) show(files);
    box.focus();
  }

  async function send() {
    const [text, agent, files] = [box.value, form.elements.agent.value, chosen];
    if (form.ariaBusy) return;
    if (draft.text !== text || draft.agent !== agent || draft.files !== files) {
      draft = { text, agent, files, id: crypto.getRandomValues(new Uint32Array(3)).join("-") };
    }
    const encoded = () => Promise.all(files.map(async (file) => ({ name: file.name, data: await base64(file) })));
    if (!(await act(form, draft, async (url, body) => post(url, { ...body, files: await encoded() })))) return;
    draft = {};
    // What was added in the meantime is the next message.
    if (box.value.startsWith(text)) box.value = box.value.slice(text.length);
    show(chosen.filter((file) => !files.includes(file)));
    dispatchEvent(new Event("sent"));
  }

  function take(event, { files }) {
    if (!files.length) return;
    event.preventDefault();
    choose([...chosen, ...files]);
  }

  byId("attach").onclick = () => picker.click();
  picker.onchange = (event) => {
    take(event, picker);
    picker.value = "";
  };
  // An office program copies a picture of the text along with the text.
  box.onpaste = (event) => event.clipboardData.types.includes("text/plain") || take(event, event.clipboardData);
  // Anywhere on the page: a near miss would open the file in its place, and lose the draft.
  addEventListener("dragover", (event) => event.dataTransfer.types.includes("Files") && event.preventDefault());
  addEventListener("drop", (event) => take(event, event.dataTransfer));
  box.onkeydown = (event) => {
    if (event.key !== "Enter" || event.shiftKey || event.isComposing) return;
    event.preventDefault();
    form.requestSubmit();
  };
  form.onsubmit = (event) => {
    event.preventDefault();
    send();
  };
}
