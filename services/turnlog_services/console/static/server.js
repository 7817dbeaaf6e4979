// Requests to the console. Each names the person whom this page was made for.

import { byId, localize } from "./dom.js";

export const { actor } = document.body.dataset;

export class Refused extends Error {
  constructor(status, detail) {
    super(detail);
    this.status = status;
  }

  // Asking again would get the same answer.
  get final() {
    return this.status < 500 && this.status !== 429;
  }
}

export async function request(url, options = {}) {
  const headers = { "x-turnlog-actor": actor, "content-type": options.body?.name ? "application/octet-stream" : "application/json" };
  const response = await fetch(url, { ...options, headers });
  if (response.ok) return response;
  const problem = await response.json().catch(() => ({}));
  throw new Refused(response.status, problem.detail ?? `The server answered ${response.status}.`);
}

export const post = (url, body) => request(url, { method: "POST", body: JSON.stringify(body) });

export async function fetchPage(url) {
  const html = await (await request(url)).text();
  return localize(new DOMParser().parseFromString(html, "text/html"));
}

export const explain = (error) =>
  error instanceof Refused ? error.message : "The server could not be reached. Try again.";

export function trouble(error) {
  const reload = Object.assign(document.createElement("a"), { href: location.pathname + location.search, textContent: "Reload" });
  byId("trouble").replaceChildren(explain(error), " ", reload);
}

export function connected(is) {
  const words = is ? "" : "Connection lost. Reconnecting…";
  if (byId("connection").textContent !== words) byId("connection").textContent = words;
}

// Resolves after `ms`, or sooner if something happened that makes asking worthwhile.
export function pause(ms) {
  return new Promise((resolve) => {
    const over = new AbortController();
    const end = () => {
      over.abort();
      resolve();
    };
    setTimeout(end, ms);
    for (const name of ["online", "visibilitychange", "refresh"]) addEventListener(name, end, { signal: over.signal });
  });
}

// Runs `step` every `ms` while the tab is shown, until it is refused for good.
export async function poll(ms, step) {
  for (;;) {
    const next = pause(ms);
    try {
      if (!document.hidden) await step();
    } catch (error) {
      if (error.final) return trouble(error);
    }
    await next;
  }
}
