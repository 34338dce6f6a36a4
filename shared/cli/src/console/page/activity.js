// The newest events, which the page reads again while it is in view.

import { get } from "./api.js";
import { address, card, count, el, failure, heading, ownerOf, paged, pairs, shown, streamLink, table, time, visit } from "./dom.js";

// Named here, so that the linter knows it.
const { document } = globalThis;

const REFRESH_EVERY_MS = 3000;

function eventTable(app, events, whenEmpty) {
  const row = (event) => [
    time(event.time),
    streamLink(event.stream, event.version, ownerOf(app, event)),
    [el("strong", {}, event.type), pairs(event.data)],
    shown(event.actor),
  ];
  return table(["Time", "Stream", "Event", "Actor"], events.map(row), whenEmpty);
}

/** Keeps `make()` in a place for as long as that is on the page. It leaves alone what is being read or worked on. */
async function refreshing(make, isHeld = () => false) {
  const place = el("div", {}, await make().catch(failure));
  async function again() {
    if (!place.isConnected || isHeld()) return;
    if (!document.hidden && document.getSelection().isCollapsed) {
      const fresh = el("div", {}, await make().catch(failure));
      if (!isHeld() && fresh.textContent !== place.textContent) place.replaceChildren(...fresh.childNodes);
    }
    setTimeout(again, REFRESH_EVERY_MS);
  }
  setTimeout(again, REFRESH_EVERY_MS);
  return place;
}

export const recentEvents = (app, filter, most) =>
  refreshing(async () => eventTable(app, (await get("activity", filter)).items.slice(0, most), "No event has been relayed yet."));

export async function activity(app, { type, since, until }) {
  const filter = { type, since, until };
  // A list of the past cannot change, and one that has been continued must not shrink again.
  let isHeld = Boolean(until);
  const load = (cursor) => {
    isHeld ||= Boolean(cursor);
    return get("activity", { ...filter, cursor });
  };
  const draw = (events, page) => card(null, eventTable(app, events, page.next ? "No match so far." : "No event matches."));
  const unfinished = (searched) => `This goes back over ${count(searched, "event")}. There are older ones.`;
  return [
    heading("Activity", "The newest events that the relay has handled. The list refreshes itself until you continue it."),
    filterForm(app, filter),
    await refreshing(() => paged(load, draw, unfinished), () => isHeld),
  ];
}

function filterForm(app, chosen) {
  const types = [...new Set(app.aggregates.flatMap(({ events }) => events)), "$Refused"];
  const option = (value) => el("option", { value, selected: value === chosen.type }, value || "Any");
  const moment = (name) => el("input", { type: "datetime-local", step: 1, name, value: chosen[name]?.slice(0, 19) });
  const [type, since, until] = [el("select", {}, ["", ...types].map(option)), moment("since"), moment("until")];
  // The input leaves out seconds that are zero. An end includes the whole of its second.
  const inUtc = ({ value }, fraction) => value && `${value.padEnd(19, ":00")}${fraction}Z`;
  function submit(event) {
    event.preventDefault();
    const filled = { type: type.value, since: inUtc(since, ""), until: inUtc(until, ".999") };
    visit(address("activity", Object.entries(filled).filter(([, value]) => value)));
  }
  const fields = Object.entries({ Type: type, "From (UTC)": since, "To (UTC)": until });
  return el("form.row.filters", { submit }, fields.map(([text, input]) => el("label", {}, text, input)), el("button.primary", {}, "Filter"));
}
