// Following a conversation: applying the server's patches, and resuming after a break.

import { announce, byId, morph, morphChildren, parse } from "./dom.js";
import { connected, pause, request, trouble } from "./server.js";

// The server says something at least every 15 s.
const SILENCE_MS = 40_000;

// For each text that is arriving: how many of its nodes are final, and the HTML of the others.
const growing = new Map();

const order = (element) => element.dataset.order.split(" ").map(Number);

function isAfter(one, other) {
  const [[a, b = -1], [c, d = -1]] = [order(one), order(other)];
  return a === c ? b > d : a > c;
}

function insert(parent, element) {
  let next = null;
  for (let at = parent.lastElementChild; at && isAfter(at, element); at = at.previousElementSibling) next = at;
  return parent.insertBefore(element, next);
}

function put([run, id, html]) {
  const old = byId(id);
  if (!html) return old?.remove();
  const wanted = parse(html).firstElementChild;
  if (old) return morph(old, wanted);
  const section = () => parse(`<div class="run" id="r${run}" data-order="${run}"></div>`).firstChild;
  insert(byId(`r${run}`) ?? insert(byId("transcript"), section()), wanted);
  if (wanted.dataset.say) announce(wanted.dataset.say);
}

function grow({ id, keep, html, sealed = "", fresh }) {
  const before = fresh ? { fixed: 0, tail: "" } : growing.get(id);
  const tail = before.tail.slice(0, keep) + html;
  const wanted = parse(sealed);
  growing.set(id, { fixed: before.fixed + wanted.childNodes.length, tail });
  wanted.append(parse(tail));
  morphChildren(byId(id).querySelector(".markdown"), wanted, before.fixed);
}

const toEnd = () => scrollTo(0, document.documentElement.scrollHeight);

// Only someone who is at the end, and is not selecting or editing there, is carried along.
function following() {
  const selection = getSelection();
  const busy = !selection.isCollapsed && byId("transcript").contains(selection.anchorNode);
  const typing = document.activeElement.matches("#transcript textarea");
  return !busy && !typing && document.documentElement.scrollHeight - scrollY - innerHeight < 40;
}

function apply({ active, whole, pieces = [], growths = [] }) {
  const carried = (pieces.length || growths.length) && following();
  if (whole !== undefined) morphChildren(byId("transcript"), parse(whole));
  pieces.forEach(put);
  growths.forEach(grow);
  const stop = byId("stop");
  if (active === null && stop === document.activeElement) document.querySelector(".composer textarea")?.focus();
  stop.hidden = active === null;
  stop.dataset.post = stop.dataset.post.replace(/run=\d+/, `run=${active ?? 0}`);
  if (carried) toEnd();
}

async function read(url, hangUp, dock) {
  let watchdog = setTimeout(hangUp.abort.bind(hangUp), SILENCE_MS);
  const response = await request(url, { signal: hangUp.signal });
  const reader = response.body.pipeThrough(new TextDecoderStream()).getReader();
  let rest = "";
  for (let chunk; !(chunk = await reader.read()).done; ) {
    clearTimeout(watchdog);
    watchdog = setTimeout(hangUp.abort.bind(hangUp), SILENCE_MS);
    connected(true);
    const lines = chunk.value.split("\n");
    lines[0] = rest + lines[0];
    rest = lines.pop();
    for (const line of lines.filter((line) => line.startsWith("data: "))) {
      const patch = JSON.parse(line.slice("data: ".length));
      apply(patch);
      url.searchParams.set("after", patch.seq);
      dock.dataset.seq = patch.seq;
    }
  }
}

export async function follow(dock) {
  const url = new URL(dock.dataset.patches, location);
  if (!location.hash) toEnd();
  addEventListener("sent", toEnd);
  for (;;) {
    // A browser has six connections to a host, so a hidden tab gives its own up.
    while (document.hidden) await pause(60_000);
    const hangUp = new AbortController();
    for (const name of ["offline", "visibilitychange", "signin"]) {
      addEventListener(name, () => hangUp.abort(name), { signal: hangUp.signal });
    }
    try {
      await read(url, hangUp, dock);
    } catch (error) {
      // It has been erased, so the page must not keep it.
      if (error.status === 404) return location.reload();
      if (error.final) return trouble(error);
    } finally {
      hangUp.abort();
    }
    if (["visibilitychange", "signin"].includes(hangUp.signal.reason)) continue;
    connected(false);
    await pause(500 + 1000 * Math.random());
  }
}
