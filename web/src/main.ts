/** Shows the view that the address's fragment names: the list, one case, or the room screen. */

import "./style.css";
import { ask, type Listing } from "./api.ts";
import { showCase } from "./case.ts";
import { fill, h } from "./dom.ts";
import { cautions, header } from "./frame.ts";
import { showList } from "./list.ts";
import { readChoice } from "./order.ts";
import { showRoom } from "./room.ts";
import { capital, sentence } from "./words.ts";

let view = new AbortController();

async function show(signal: AbortSignal): Promise<void> {
  const [place = "", query = ""] = location.hash.split("?");
  readChoice(query);
  const key = place.match(/^#case\/(.+)/)?.[1];
  if (key) return showCase(decodeURIComponent(key), signal);
  if (place === "#room") return showRoom(signal);
  const listing = await ask<Listing>("api/cases", signal);
  if (listing.watching && !location.hash) location.replace("#room");
  else showList(listing, signal);
}

function navigate(): void {
  view.abort();
  view = new AbortController();
  const { signal } = view;
  show(signal).catch((error) => {
    if (signal.aborted) return;
    document.body.className = "list";
    const message = h("main", "", cautions("This cannot be shown", [capital(sentence(error))]));
    fill(document.body, header(false, h("a", { href: "#cases" }, "All cases")), message);
  });
}

addEventListener("hashchange", navigate);
navigate();
