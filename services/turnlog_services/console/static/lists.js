// Keeping the inbox current, and carrying a search on through older conversations.

import { announce, byId, morph } from "./dom.js";
import { connected, fetchPage, poll, trouble } from "./server.js";

const SETTLED = ["succeeded", "failed", "cancelled"];

// A card stays where it is once it is decided, and shows what came of it.
async function refresh(entries) {
  const page = await fetchPage(location.href);
  for (const entry of entries.querySelectorAll(".entry")) {
    let wanted = page.getElementById(entry.id);
    if (!wanted && !SETTLED.includes(entry.querySelector(".card").dataset.state)) {
      try {
        wanted = (await fetchPage(entry.dataset.source)).getElementById(entry.id);
      } catch (error) {
        if (error.status !== 404) throw error;
        // Its conversation was erased.
        entry.remove();
      }
    }
    if (wanted) morph(entry, wanted);
  }
  if (!entries.children.length) entries.append(...page.querySelectorAll(".empty"));
  for (const entry of page.querySelectorAll(".entry")) {
    if (byId(entry.id)) continue;
    entries.querySelector(".empty")?.remove();
    entries.append(entry);
    announce(entry.querySelector(".card").dataset.say);
  }
}

export function keepCurrent(entries) {
  poll(1500, async () => {
    try {
      await refresh(entries);
      connected(true);
    } catch (error) {
      connected(error.final);
      throw error;
    }
  });
}

export async function searchOn() {
  const rows = document.querySelector(".rows");
  try {
    for (let link; (link = document.querySelector("[data-unfinished]")); ) {
      if (rows.children.length >= 50) return link.previousSibling.remove();
      const page = await fetchPage(link.href);
      rows.append(...page.querySelectorAll(".rows > li"));
      if (rows.children.length) page.querySelector(".empty")?.remove();
      byId("end").replaceWith(page.getElementById("end"));
    }
  } catch (error) {
    trouble(error);
  }
}
