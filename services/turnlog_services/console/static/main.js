import { compose } from "./composer.js";
import "./controls.js";
import { byId, localize } from "./dom.js";
import { keepCurrent, searchOn } from "./lists.js";
import { follow } from "./live.js";
import { scrub } from "./scrubber.js";
import { actor, poll, request } from "./server.js";

// A good token has been traded for a cookie by now. This is for one that was refused.
const here = new URL(location);
if (here.searchParams.has("token")) {
  here.searchParams.delete("token");
  history.replaceState(null, "", here);
}

localize(document);

// All tabs share one cookie, so a sign-in here is news to the others. They ask the server.
const tabs = new BroadcastChannel("turnlog");
tabs.postMessage(actor);
tabs.onmessage = ({ data }) => {
  if (data !== actor) for (const name of ["signin", "refresh"]) dispatchEvent(new Event(name));
};

if (actor) {
  const dock = document.querySelector("[data-patches]");
  if (dock) follow(dock);
  document.querySelectorAll(".composer").forEach(compose);
  if (byId("entries")) keepCurrent(byId("entries"));
  if (byId("scrubber")) scrub(byId("scrubber"));
  searchOn();
  poll(5000, async () => {
    byId("waiting").textContent = await (await request("/inbox/count")).text();
  });
}
