// Changing the page to match the server's HTML, touching only what differs. That keeps what a
// person has opened, typed, selected and scrolled.

export const byId = (id) => document.getElementById(id);

const PARTS_OF_TIME = { month: "short", day: "numeric", hour: "numeric", minute: "2-digit", timeZoneName: "short" };
const thisYear = new Intl.DateTimeFormat(undefined, PARTS_OF_TIME);
const anyYear = new Intl.DateTimeFormat(undefined, { ...PARTS_OF_TIME, year: "numeric" });

export function localize(root) {
  for (const time of root.querySelectorAll("time")) {
    const at = new Date(time.dateTime);
    time.textContent = (at.getFullYear() === new Date().getFullYear() ? thisYear : anyYear).format(at);
  }
  return root;
}

export function parse(html) {
  const template = document.createElement("template");
  template.innerHTML = html;
  return localize(template.content);
}

export function announce(words) {
  const log = byId("announcements");
  log.append(Object.assign(document.createElement("p"), { textContent: words }));
  if (log.children.length > 20) log.firstChild.remove();
}

// The attributes that hold what the person did.
const THEIRS = new Set(["open", "data-editing", "aria-busy", "hidden", "style"]);

const PARTS = /^(panel|field) /;
const kind = (node) => `${node.nodeName} ${node.id ?? ""} ${PARTS.test(node.className) ? node.className : ""}`;

function morphText(node, text) {
  const old = node.data;
  if (old === text) return;
  let same = 0;
  while (same < old.length && old[same] === text[same]) same++;
  node.replaceData(same, old.length - same, text.slice(same));
}

export function morph(node, wanted) {
  if (node.nodeType !== Node.ELEMENT_NODE) return morphText(node, wanted.data);
  if (node.hasAttribute("data-local")) return;
  if (wanted.dataset.say !== node.dataset.say) announce(wanted.dataset.say);
  for (const name of node.getAttributeNames()) {
    if (!wanted.hasAttribute(name) && !THEIRS.has(name)) node.removeAttribute(name);
  }
  for (const { name, value } of wanted.attributes) {
    if (node.getAttribute(name) !== value) node.setAttribute(name, value);
  }
  const focused = node.matches(".card, .outcome") && node.contains(document.activeElement);
  morphChildren(node, wanted);
  // The control that had the focus is gone. Keep a keyboard's place near it.
  if (focused && !node.contains(document.activeElement)) {
    (node.querySelector("summary") ?? document.querySelector(".composer textarea"))?.focus({ preventScroll: true });
  }
}

// Makes the children of `parent`, from the one at `start`, like those of `wanted`.
export function morphChildren(parent, wanted, start = 0) {
  let cursor = parent.childNodes[start] ?? null;
  const dropUntil = (end) => {
    while (cursor !== end) {
      const gone = cursor;
      cursor = cursor.nextSibling;
      gone.remove();
    }
  };
  for (const child of [...wanted.childNodes]) {
    let match = cursor;
    // Only an element that can be told from its siblings is worth looking ahead for.
    if (child.id || PARTS.test(child.className)) {
      while (match && kind(match) !== kind(child)) match = match.nextSibling;
    }
    if (match && kind(match) === kind(child) && match.hasAttribute?.("data-local") === child.hasAttribute?.("data-local")) {
      dropUntil(match);
      cursor = match.nextSibling;
      morph(match, child);
    } else {
      parent.insertBefore(child, cursor);
    }
  }
  dropUntil(null);
}
