// A stream's story: what led to its events and what followed from them, as a tree.

import { get } from "./api.js";
import { badge, card, count, duration, el, link, pairs, shown, streamLink, time, warning } from "./dom.js";

// A chain that is longer goes on at this depth, or it would leave the page.
const DEEPEST = 12;
const TONES = { waiting: "warn", "not-found": "warn", failing: "bad" };

export async function story(_, { name = "", until }) {
  const { lines, earlier, is_cut } = await get("story", { name, until });
  const streams = new Set(lines.filter(({ kind }) => kind === "commit").map(({ stream }) => stream));
  return [
    el("div.row", {}, el("h1", {}, "The story of ", streamLink(name)), badge(count(streams.size, "stream"))),
    earlier && el("p", {}, link(`Before this: the story up to version ${earlier}`, "story", { name, until: earlier })),
    card(null, tree(lines)),
    is_cut && warning("The story is too long, and ends here. That of a stream in it tells more."),
  ];
}

function tree(lines) {
  const lists = [el("ol.story")];
  for (const line of lines) {
    const depth = Math.min(line.depth, DEEPEST);
    const below = el("ol");
    lists[depth].append(el("li", {}, el(`div.${line.kind}`, {}, line.kind === "commit" ? commit(line) : other(line)), below));
    lists[depth + 1] = below;
  }
  return lists[0];
}

function commit({ stream, name, time: at, after_ms, detail, events }) {
  const when = after_ms === null ? time(at) : el("span.took", { title: at }, `after ${duration(after_ms)}`);
  const event = ({ type, data }) => el("div.row", {}, type === "$Refused" ? badge("refused", "bad") : el("strong", {}, type), pairs(data));
  return [
    el("div.row.small", {}, streamLink(stream, events[0].version), el("span.faint", {}, shown(name)), el("span.faint", {}, when)),
    events.map(event),
    detail && el("p.small.faint", {}, shown(detail)),
  ];
}

function other({ kind, stream, name, time: due, status, detail }) {
  return [
    el("div.row", {}, el("span.faint", {}, kind), shown(name),
      ["step", "timer"].includes(kind) && el("span", {}, "to ", streamLink(stream)),
      due && el("span.faint.small", {}, "due ", time(due)), badge(status, TONES[status])),
    detail && el("p.small.faint", {}, shown(detail)),
  ];
}
