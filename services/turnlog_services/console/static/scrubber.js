// Showing the transcript and the events as of the record that the slider is on.

import { byId, morph } from "./dom.js";
import { fetchPage, trouble } from "./server.js";

function reveal() {
  const events = byId("events");
  const chosen = events.querySelector(":target.now") ?? events.querySelector(".now");
  events.scrollTop = chosen.offsetTop - events.clientHeight / 3;
  [...byId("transcript").querySelectorAll("[data-run]")].at(-1).scrollIntoView({ block: "nearest" });
}

export function scrub(slider) {
  const seqs = slider.dataset.seqs.split(" ");
  let shown = slider.value;
  let loading = false;
  reveal();
  slider.addEventListener("input", async () => {
    if (loading) return;
    loading = true;
    try {
      // One request at a time, for wherever the slider has got to by then.
      while (shown !== slider.value) {
        shown = slider.value;
        const url = new URL(location.pathname + location.search, location);
        url.searchParams.set("at", seqs[shown]);
        const page = await fetchPage(url);
        for (const id of ["transcript", "events", "position"]) morph(byId(id), page.getElementById(id));
        history.replaceState(null, "", url);
        reveal();
      }
    } catch (error) {
      trouble(error);
    }
    loading = false;
  });
}
