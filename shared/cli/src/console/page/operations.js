// How the store is doing: lag, parked work, the inbox and the outbox.

import { get, post } from "./api.js";
import {
  action, address, badge, card, count, el, empty, heading, link, notice, pairs, searchForm, shown, streamLink, table,
  time, warning,
} from "./dom.js";

// The server stops counting a backlog here.
const COUNT_LIMIT = 1000;
const INBOX_STATUSES = ["parked", "refused", "pending", "dismissed", "handled"];

const cutShort = (app, length, what, command) =>
  length >= app.list_limit && warning(`Only ${app.list_limit} ${what} are shown. \`foldbook ${command}\` lists more.`);

function verdict(healthy) {
  if (healthy === null) return badge("nothing found so far", "warn");
  return healthy ? badge("healthy") : badge("needs attention", "bad");
}

export async function status() {
  const now = await get("status");
  const tile = (label, figure) => el("div.card.padded", {}, el("strong", {}, figure), el("span.faint", {}, label));
  const backlog = (number) => (number >= COUNT_LIMIT ? `${COUNT_LIMIT}+` : number);
  const lag = Object.entries(now.lag).map(([name, lag]) => [name, lag.streams, lag.events, `${lag.seconds} s`]);
  const view = ({ name, state, generation }) =>
    [link(name, "views", { name }), badge(state, state !== "ready" && "warn"), generation];
  const timer = ({ stream, timer, due, error }) => [streamLink(stream), timer, time(due), error];
  const refused = ({ id, sender, step, cause, stream, code, detail }) =>
    [id, `${sender}/${step}`, streamLink(cause), streamLink(stream), shown(`${code}: ${detail}`)];
  return [
    el("div.row", {}, el("h1", {}, "Status"), verdict(now.healthy),
      el("span.end.faint", {}, "As of ", time(now.time))),
    now.importing && warning("An import has not finished."),
    now.attention.length > 0 &&
      card(
        "Needs attention",
        table(["Since", "What", "Command"], now.attention.map(({ since, what, fix }) => [time(since), what, fix.map(shellWord).join(" ")])),
      ),
    !now.all_streams && warning(`Lag covers only ${count(now.streams, "stream")}. \`foldbook status --check\` covers all.`),
    el("div.tiles", {},
      tile(link("Parked work", "parked"), backlog(now.parked.length)),
      tile("Refused steps", backlog(now.refused_steps.length)),
      ["parked", "refused", "pending"].map((status) =>
        tile(link(`Inbox ${status}`, "inbox", { status }), backlog(now.inbox[status]))),
      tile(link("Outbox lag", "outbox"), now.outbox.events),
      tile("Failed batches", backlog(now.failed_batches))),
    el("div.columns", {},
      card("Lag", table(["Consumer", "Streams", "Events", "Oldest"], lag,
        `No consumer is behind in ${count(now.streams, "stream")}.`)),
      card("Views", table(["View", "State", "Generation"], now.views.map(view), "This app has no views."))),
    now.refused_steps.length > 0 && [
      card("Refused steps", table(["Id", "Step", "For", "Refused by", "Refusal"], now.refused_steps.map(refused))),
      el("p.faint", {}, "Nothing has answered these. Put each right, and then run `foldbook refused dismiss ID`."),
    ],
    card("Timers due", table(["Stream", "Timer", "Due", "Error"], now.timers_due.map(timer), "No timer is due.")),
  ];
}

export async function parked(app) {
  const [outcome, list] = [el("div"), el("div")];
  let work = await get("parked");
  const retry = (stream) => action("Retry", outcome, async () => {
    const failing = await post("parked/retry", { stream });
    // The index behind the list may lag, so the retry's own answer replaces this stream's rows.
    work = [...failing, ...work.filter((other) => other.stream !== stream)];
    outcome.replaceChildren(failing.length ? warning(`${stream} still fails.`) : notice(`${stream} has caught up.`));
    draw();
  });
  const row = ({ stream, version, consumer, error, attempts, retry_at }) =>
    [streamLink(stream, version), version, consumer, shown(error), attempts, time(retry_at), retry(stream)];
  const headings = ["Stream", "Version", "Consumer", "Error", "Attempts", "Next try", ""];
  const draw = () => list.replaceChildren(card(null, table(headings, work.map(row), "Nothing is parked.")));
  draw();
  return [
    heading("Parked work", "A consumer that fails on a stream waits there, and is retried. Other streams go on."),
    cutShort(app, new Set(work.map(({ stream }) => stream)).size, "streams", "parked"),
    outcome,
    list,
  ];
}

export async function inbox(app, { status = "parked", source, id }) {
  const [outcome, list] = [el("div"), el("div")];
  const one = id === undefined ? null : await get("inbox/message", { source, id });
  let messages = one ? [one] : await get("inbox", { status });
  const retry = (message) => action("Retry", outcome, async () => {
    const after = await post("inbox/retry", { source: message.source, id: message.id });
    messages = messages.map((other) => (other === message ? after : other));
    outcome.replaceChildren((after.status === "handled" ? notice : warning)(`${after.id} is ${after.status}.`));
    draw();
  });
  const row = (message) => [
    link(message.id, "inbox", { source: message.source, id: message.id }),
    message.source,
    message.type,
    time(message.received),
    badge(message.status, message.status !== "handled" && "warn"),
    message.reason,
    message.status !== "handled" && retry(message),
  ];
  const headings = ["Id", "Source", "Type", "Received", "Status", "Reason", ""];
  const draw = () => list.replaceChildren(card(null, table(headings, messages.map(row), `No message is ${status}.`)));
  draw();
  const tab = (other) => (other === status && !one ? el("strong", {}, other) : link(other, "inbox", { status: other }));
  return [
    heading("Inbox", "Messages from other services. Listing the handled ones scans the state table."),
    el("div.row", {}, INBOX_STATUSES.map(tab)),
    cutShort(app, messages.length, "messages", "inbox"),
    outcome,
    list,
    one && card("Body", one.body === null ? empty("The body is no longer kept.") : el("pre.padded", {}, one.body)),
  ];
}

export async function outbox(app, { stream, unsent }) {
  const messages = stream ? await get("outbox", { stream }) : unsent ? await get("outbox") : null;
  const row = ({ sent, event }) =>
    [sent ? badge("sent") : badge("waiting", "warn"), time(event.time), event.id, event.type, pairs(event.data)];
  const none = stream ? "This stream has published nothing." : "No message is waiting.";
  return [
    heading("Outbox", "Integration events. One that could not be sent is retried from Parked."),
    searchForm("Stream name", stream, "Show messages", (stream) => address("outbox", { stream })),
    el("p", {}, link("Scan every stream for unsent messages", "outbox", { unsent: 1 })),
    messages && cutShort(app, messages.length, "messages", "outbox"),
    messages && card(null, table(["Status", "Time", "Id", "Type", "Data"], messages.map(row), none)),
  ];
}

// A message's id is its sender's text, and must stay one word when the command is pasted into a shell.
function shellWord(word) {
  return /^[\w@%+=:,./-]+$/.test(word) ? word : `'${word.replaceAll("'", "'\\''")}'`;
}
