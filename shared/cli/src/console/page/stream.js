// One stream: its timeline, and its state at any version.

import { get, read } from "./api.js";
import { commandForm } from "./commands.js";
import { address, badge, card, count, el, failure, leaves, link, pairs, shown, time, visit } from "./dom.js";
import { parkedList, timerList } from "./operations.js";

// Named here, so that the linter knows them.
const { history, requestAnimationFrame } = globalThis;

// The timeline holds this many events around the chosen version, however long the stream is.
const WINDOW = 100;

export async function stream(app, { name = "", version }) {
  const aggregate = app.aggregates.find((aggregate) => name.startsWith(`${aggregate.name}-`));
  if (!aggregate) throw new Error(`${name} is not a stream of any aggregate in ${app.name}.`);
  const id = name.slice(aggregate.name.length + 1);
  const path = [aggregate.collection, id];
  const { version: head, timers, parked } = await get("stream", { name });
  const clamp = (number) => Math.max(1, Math.min(head, number));

  const slider = el("input", { id: "version", type: "range", min: 1, max: head, "aria-label": "Version" });
  slider.addEventListener("input", () => choose(slider.valueAsNumber));
  const [label, stateTitle] = [el("output", { for: "version" }), el("span")];
  const [timeline, state] = [el("ol.timeline"), el("div", { id: "state" })];
  const range = el("span.faint");
  let [events, wanted, busy] = [[], head, false];

  // One version is read at a time, so a drag asks only for those that it rests on.
  async function choose(version) {
    slider.value = wanted = clamp(version);
    label.textContent = `Version ${wanted} of ${head}`;
    if (busy) return;
    busy = true;
    let drawn;
    while (drawn !== wanted) {
      drawn = wanted;
      await draw(drawn).catch((error) => {
        stateTitle.textContent = "State";
        state.replaceChildren(failure(error));
      });
    }
    busy = false;
    if (slider.isConnected) history.replaceState(null, "", address("stream", { name, version: wanted }));
  }

  async function draw(version) {
    if (!events.some((event) => event.version === version)) await loadAround(version);
    for (const [index, item] of [...timeline.children].entries()) {
      const own = events.at(-1 - index).version;
      item.classList.toggle("later", own > version);
      item.ariaCurrent = own === version ? "true" : null;
    }
    requestAnimationFrame(reveal);
    // A stream has no state while it holds only recorded refusals.
    const none = (error) => (error.message.startsWith("not-found") ? undefined : Promise.reject(error));
    const stateAt = (version) => read(path, { version }).then((answer) => answer.state, none);
    const [now, before] = await Promise.all([stateAt(version), version > 1 ? stateAt(version - 1) : undefined]);
    stateTitle.textContent = `State at version ${version}`;
    state.replaceChildren(now === undefined ? el("p.padded.faint", {}, "No state yet.") : changes(now, before));
  }

  async function loadAround(version) {
    const from = (from) => get("timeline", { name, from });
    events = await from(clamp(Math.min(version - WINDOW / 2, head - WINDOW + 1)));
    // A page of very large events ends early.
    if (!events.some((event) => event.version === version)) events = await from(version);
    events = events.filter((event) => event.version <= head);
    const part = ` · versions ${events[0].version} to ${events.at(-1).version}; move the slider for others`;
    range.textContent = events.length < head ? part : "";
    timeline.replaceChildren(...events.toReversed().map((event) => entry(event, () => choose(event.version))));
  }

  // scrollIntoView would move the whole page, and the slider with it.
  function reveal() {
    const item = timeline.querySelector("[aria-current]");
    if (!item) return;
    const lowest = item.offsetTop + item.offsetHeight - timeline.clientHeight;
    timeline.scrollTop = Math.min(item.offsetTop, Math.max(timeline.scrollTop, lowest));
  }

  await choose(Number.parseInt(version) || head);
  const step = (text, by) => el("button", { click: () => choose(wanted + by) }, text);
  const views = app.views.filter((view) => view.source === aggregate.name && !view.shared);
  const viewLinks = views.map((view) => link(view.name, "views", { name: view.name, prefix: id }));
  const form = app.commands && commandForm([aggregate], id, () => visit(address("stream", { name })));
  return [
    el("div.row", {}, el("h1", {}, name), badge(count(head, "event")), link("Story", "story", { name }),
      views.length > 0 && el("span.row.end", {}, el("span.faint", {}, "Views"), viewLinks)),
    parked.length > 0 && card("Parked work", parkedList(app, parked)),
    timers.length > 0 && card("Timers", timerList(app, timers)),
    el("div.card.padded.row", {}, label, slider, step("Earlier", -1), step("Later", 1)),
    el("div.columns", {}, card(["Timeline", range], timeline), el("div.stack", {}, card(stateTitle, state), form)),
  ];
}

function entry(event, click) {
  const follow = link("Follow", "correlation", { id: event.correlation_id });
  follow.title = `Follow the correlation id ${event.correlation_id}`;
  follow.addEventListener("click", (click) => click.stopPropagation());
  const facts = el("span.row.end.small.faint", {}, shown(event.actor), time(event.time), follow);
  return el("li", { click },
    el("button", { "aria-label": `Show version ${event.version}` }, event.version),
    el("div", {}, el("div.row", {}, el("strong", {}, event.type), facts), pairs(event.data)));
}

/** Every field of `now`, with the old value of those that differ from `before`. */
function changes(now, before) {
  const [fields, old] = [leaves(now), before === undefined ? new Map() : leaves(before)];
  const row = (path) => {
    const changed = JSON.stringify(fields.get(path)) !== JSON.stringify(old.get(path));
    const value = fields.has(path) ? shown(fields.get(path)) : "removed";
    const was = old.has(path) && [el("del", {}, shown(old.get(path))), " → "];
    const cell = el("td", {}, changed ? [was, el("ins", {}, value)] : value);
    return el(changed ? "tr.changed" : "tr", {}, el("th", { scope: "row" }, path), cell);
  };
  return el("table", {}, el("tbody", {}, [...new Set([...fields.keys(), ...old.keys()])].map(row)));
}
