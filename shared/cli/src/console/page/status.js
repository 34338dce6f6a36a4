// How the store is doing, and its tenants.

import { recentEvents } from "./activity.js";
import { get } from "./api.js";
import { badge, card, count, el, heading, link, ownerOf, shown, streamLink, table, time, warning } from "./dom.js";
import { worklist } from "./fixes.js";

// The server stops counting a backlog here.
const COUNT_LIMIT = 1000;
// So that many problems of one kind hide no other, and many tenants do not fill the page.
const OF_EACH_KIND = 20;
const TENANTS_AT_A_GLANCE = 10;

function verdict(healthy) {
  if (healthy === null) return badge("nothing found so far", "warn");
  return healthy ? badge("healthy") : badge("needs attention", "bad");
}

export async function status(app) {
  const now = await get("status");
  const lag = Object.entries(now.lag).map(([name, lag]) => [name, lag.streams, lag.events, `${lag.seconds} s`]);
  const view = ({ name, state, generation }) =>
    [link(name, "views", { name }), badge(state, state !== "ready" && "warn"), generation];
  const state = el("span", {}, verdict(now.healthy));
  // Only a new look at the store could call it healthy.
  const changed = (left) => left.length || state.replaceChildren(badge("reload to check again", "warn"));
  return [
    el("div.row", {}, el("h1", {}, app.showsAll ? "Status of all tenants" : "Status"), state,
      el("span.end.faint", {}, "As of ", time(now.time))),
    now.importing && warning("An import has not finished."),
    now.attention.length > 0 && problems(app, now.attention, changed),
    !now.all_streams && warning(`Lag covers only ${count(now.streams, "stream")}. \`status --check\` covers all.`),
    tiles(now),
    app.showsAll && card(link("Tenants", "tenants"), await tenantTable(now, TENANTS_AT_A_GLANCE).catch(() => null)),
    card(link("Recent activity", "activity"), await recentEvents(app, {}, 8)),
    el("div.columns", {},
      card("Lag", table(["Consumer", "Streams", "Events", "Oldest"], lag,
        `No consumer is behind in ${count(now.streams, "stream")}.`)),
      card("Views", table(["View", "State", "Generation"], now.views.map(view), "This app has no views."))),
  ];
}

function problems(app, all, changed) {
  const items = [...Map.groupBy(all, ({ kind }) => kind).values()].flatMap((some) => some.slice(0, OF_EACH_KIND));
  const stream = ({ buttons: [first] }) => first?.parameters.stream;
  const row = (concern) => [
    time(concern.since),
    ...(app.showsAll ? [link(ownerOf(app, concern), "status", {}, ownerOf(app, concern))] : []),
    [shown(concern.what), stream(concern) && el("div", {}, streamLink(stream(concern), null, ownerOf(app, concern)))],
  ];
  const list = worklist(app, {
    headings: ["Since", ...(app.showsAll ? ["Tenant"] : []), "What"],
    items,
    row,
    fixesOf: ({ buttons }) => buttons,
    instead: ({ command }) => el("code.command", {}, command),
    whenEmpty: "Each of these has been dealt with.",
    changed,
  });
  const more = all.length - items.length;
  return card("Needs attention", list, more > 0 && el("p.padded.faint", {}, `And ${more} more of the same kinds.`));
}

function tiles(now) {
  const tile = (label, figure) => el("div.card.padded", {}, el("strong", {}, figure), el("span.faint", {}, label));
  const backlog = (number) => (number >= COUNT_LIMIT ? `${COUNT_LIMIT}+` : number);
  return el("div.tiles", {},
    tile(link("Parked work", "parked"), backlog(now.parked.length)),
    tile("Refused steps", backlog(now.refused_steps.length)),
    tile(link("Timers due", "timers"), backlog(now.timers_due.length)),
    ["parked", "refused", "pending"].map((status) =>
      tile(link(`Inbox ${status}`, "inbox", { status }), backlog(now.inbox[status]))),
    tile(link("Outbox lag", "outbox"), now.outbox.events),
    tile("Failed batches", backlog(now.failed_batches)));
}

/** Those with the most problems come first. */
async function tenantTable(now, most = Infinity) {
  const concerns = Map.groupBy(now.attention, ({ tenant = "default" }) => tenant);
  const problemsOf = ({ name }) => concerns.get(name)?.length ?? 0;
  const all = (await get("tenants", {}, null)).toSorted((a, b) => problemsOf(b) - problemsOf(a));
  const row = (own) => [
    own.state.includes("remov") ? own.name : link(own.name, "status", {}, own.name),
    badge(own.state, own.state !== "open" && "warn"),
    problemsOf(own) ? badge(count(problemsOf(own), "problem"), "bad") : el("span.faint", {}, "none found"),
    own.since && [own.reason && [shown(own.reason), ", "], "by ", own.by, " since ", time(own.since)],
  ];
  return [
    table(["Tenant", "State", "Problems", "Note"], all.slice(0, most).map(row)),
    all.length > most && el("p.padded", {}, link(`All ${all.length} tenants`, "tenants")),
  ];
}

export async function tenants() {
  return [
    heading("Tenants", "Choose one to see its streams and views. What waits in a paused one shows on its own Status."),
    card(null, await tenantTable(await get("status", {}, null))),
  ];
}
