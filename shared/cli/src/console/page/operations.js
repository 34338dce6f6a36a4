// Work that is stuck or waits: parked consumers, timers, the inbox and the outbox.

import { get } from "./api.js";
import {
  address, badge, card, el, empty, heading, link, ownerOf, pairs, searchForm, shown, streamLink, table, time, warning,
} from "./dom.js";
import { fix, worklist } from "./fixes.js";

const INBOX_STATUSES = ["parked", "refused", "pending", "dismissed", "handled"];

const cutShort = (app, length, what, command) =>
  length >= app.list_limit && warning(`Only ${app.list_limit} ${what} are shown. The command \`${command}\` lists more.`);

export const parkedList = (app, items) => worklist(app, {
  headings: ["Stream", "Consumer", "Error", "Attempts", "Next try"],
  items,
  row: (work) => [
    streamLink(work.stream, work.version, ownerOf(app, work)), work.consumer, shown(work.error), work.attempts, time(work.retry_at),
  ],
  fixesOf: ({ stream }) => [fix("Retry", "parked/retry", { stream })],
  whenEmpty: "Nothing is parked.",
});

export async function parked(app) {
  const work = await get("parked");
  return [
    heading("Parked work", "A consumer that fails on a stream waits there, and is retried. Other streams go on."),
    cutShort(app, new Set(work.map(({ tenant, stream }) => `${tenant}/${stream}`)).size, "streams", "parked list"),
    card(null, parkedList(app, work)),
  ];
}

function timerFixes({ kind, stream, name, error }) {
  if (kind === "consumer") return [fix("Retry", "parked/retry", { stream })];
  if (kind === "schedule" && !error) return [];
  return [fix("Fire", "timers/fire", { stream, name }), fix("Cancel", "timers/cancel", { stream, name })];
}

export const timerList = (app, items) => worklist(app, {
  headings: ["Of", "Name", "Due", "Note"],
  items,
  row: (timer) => [
    timer.stream ? streamLink(timer.stream, null, ownerOf(app, timer)) : ownerOf(app, timer) ?? "the app",
    [shown(timer.name), " ", timer.kind !== "timer" && badge(timer.kind)],
    time(timer.due),
    timer.error ? [badge("failing", "bad"), " ", timer.error] : timer.waits ?? timer.rule,
  ],
  fixesOf: timerFixes,
  whenEmpty: "No timer is set.",
});

export async function timers(app) {
  const all = await get("timers");
  return [
    heading("Timers", "Timers, schedules, and the branches, sagas and effects that wait. The next comes first."),
    cutShort(app, all.length, "timers", "timers list"),
    card(null, timerList(app, all)),
  ];
}

function messageFixes({ source, id, status }) {
  const retry = status !== "handled" && fix("Retry", "inbox/retry", { source, id });
  return [retry, ["parked", "refused"].includes(status) && fix("Dismiss", "inbox/dismiss", { source, id })].filter(Boolean);
}

function messageBody({ body }) {
  if (body === null) return empty("The body is no longer kept.");
  return body.withheld ? empty("A body may hold personal values. Show those to read it.") : el("pre.padded", {}, body);
}

export async function inbox(app, { status = "parked", source, id }) {
  const one = id === undefined ? null : await get("inbox/message", { source, id });
  const messages = one ? [one] : await get("inbox", { status });
  const row = (message) => [
    link(message.id, "inbox", { source: message.source, id: message.id }, ownerOf(app, message)),
    ...(app.showsAll ? [ownerOf(app, message)] : []),
    [message.type, el("div.small.faint", {}, message.source)],
    time(message.received),
    [badge(message.status, message.status !== "handled" && "warn"), " ", message.reason],
  ];
  const headings = ["Id", ...(app.showsAll ? ["Tenant"] : []), "Type", "Received", "Status"];
  const tab = (other) => (other === status && !one ? el("strong", {}, other) : link(other, "inbox", { status: other }));
  const whenEmpty = one ? "It has been dealt with." : `No message is ${status}.`;
  return [
    heading("Inbox", "Messages from other services. Listing the handled ones scans the state table."),
    el("div.row", {}, INBOX_STATUSES.map(tab)),
    cutShort(app, messages.length, "messages", "inbox list"),
    card(null, worklist(app, { headings, items: messages, row, fixesOf: messageFixes, whenEmpty })),
    one && card("Body", messageBody(one)),
  ];
}

export async function outbox(app, { stream, unsent }) {
  const messages = stream ? await get("outbox", { stream }) : unsent ? await get("outbox") : null;
  const row = ({ sent, event }) => [
    sent ? badge("sent") : badge("waiting", "warn"),
    time(event.time),
    streamLink(event.subject, Number(event.sequence), ownerOf(app, event)),
    [el("strong", {}, event.type), pairs(event.data), el("div.small.faint", {}, event.id)],
  ];
  const none = stream ? "This stream has published nothing." : "No message is waiting.";
  return [
    heading("Outbox", "Integration events. One that could not be sent is retried from Parked."),
    app.showsAll
      ? el("p.faint", {}, "Choose a tenant to see what one stream has published.")
      : searchForm("Stream name", stream, "Show messages", (stream) => address("outbox", { stream })),
    el("p", {}, link("Scan every stream for unsent messages", "outbox", { unsent: 1 })),
    messages && cutShort(app, messages.length, "messages", "outbox list"),
    messages && card(null, table(["Status", "Time", "Stream", "Message"], messages.map(row), none)),
  ];
}
