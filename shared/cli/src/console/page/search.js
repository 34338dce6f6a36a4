// Finding streams, and following a correlation id across them.

import { get } from "./api.js";
import { commandForm } from "./commands.js";
import { address, card, count, el, heading, ownerOf, paged, pairs, searchForm, streamLink, table, time, visit } from "./dom.js";

export async function streams(app, { text = "" }) {
  // Lists on the command line print acme/account-42.
  const [tenant, name] = text.split("/");
  if (name && app.chooses_tenant) {
    location.replace(`?${new URLSearchParams({ tenant })}${address("streams", { text: name })}`);
    return [];
  }
  if (name && tenant === app.tenant) text = name;
  const row = (head) => [streamLink(head.stream, null, ownerOf(app, head)), head.version, head.type, time(head.time)];
  const draw = (heads, page) => {
    const none = page.next ? "No match so far." : text ? "No stream matches." : "There are no streams yet.";
    return card(null, table(["Stream", "Version", "Last event", "Time"], heads.map(row), none));
  };
  const list = await paged(
    (cursor) => get("streams", { text, cursor }),
    draw,
    (searched) => `Stopped after ${count(searched, "stream")}. There may be more.`,
  );
  const exact = app.showsAll ? "TENANT/NAME finds one at once." : "An exact match comes first.";
  const sent = (answer) => visit(address("stream", { name: answer.stream }));
  const form = app.commands && !app.showsAll && commandForm(app.aggregates, null, sent);
  return [
    heading("Streams", `Search by a name, an id or a part of either. ${exact}`),
    searchForm("Stream name or id", text, "Find", (text) => address("streams", { text })),
    form ? el("div.columns", {}, list, form) : list,
  ];
}

export async function correlation(_, { id }) {
  const row = (event) => [
    time(event.time),
    streamLink(event.stream, event.version),
    event.version,
    [el("strong", {}, event.type), pairs(event.data)],
    event.actor,
  ];
  const draw = (events, page) => {
    const title = `${count(events.length, "event")} in ${count(new Set(events.map((e) => e.stream)).size, "stream")}`;
    const none = page.next ? "No match so far." : "No event in the table has this correlation id.";
    return card(title, table(["Time", "Stream", "Version", "Event", "Actor"], inOrder(events).map(row), none));
  };
  const unfinished = (searched) => `Stopped after ${count(searched, "commit")}. There may be more.`;
  return [
    heading("Correlation", "Everything that followed from one request. Archived events are not searched."),
    searchForm("Correlation id", id, "Follow", (id) => address("correlation", { id })),
    id ? await paged((cursor) => get("correlation", { id, cursor }), draw, unfinished) : null,
  ];
}

// Commits can share a millisecond; a cause then still comes before its effect.
function inOrder(events) {
  const causes = new Map(events.map((event) => [event.commit_id, event.causation_id]));
  const depth = (event) => {
    let steps = 0;
    for (let id = event.causation_id; causes.has(id) && steps < causes.size; id = causes.get(id)) steps++;
    return steps;
  };
  return events.toSorted((a, b) => Date.parse(a.time) - Date.parse(b.time) || depth(a) - depth(b));
}
