// Lists of work that is stuck or waits, with the buttons that deal with each item.

import { post } from "./api.js";
import { action, el, failure, notice, ownerOf, table, warning } from "./dom.js";

// These leave work undone or do it out of turn, so the store keeps who decided, and why.
const NEED_A_REASON = ["inbox/dismiss", "refused/dismiss", "timers/fire", "timers/cancel"];

export const fix = (label, path, parameters) => ({ label, path, parameters });

/** A table whose last column has `fixesOf(item)` as buttons. An item goes once its fix says that it is done. */
export function worklist(app, { headings, items, row, fixesOf, whenEmpty, instead = () => null, changed = () => {} }) {
  const [outcome, list] = [el("div.outcome"), el("div")];

  async function send(item, { path, parameters }, reason) {
    // These two are for all tenants.
    const owner = ["reconcile", "inbox/retry-type"].includes(path) ? null : ownerOf(app, item);
    const { is_done, text } = await post(path, { ...parameters, reason }, owner);
    outcome.replaceChildren((is_done ? notice : warning)(text));
    // The index behind the list may lag, so the list is not read again.
    const sharesTheFix = (other) => other.tenant === item.tenant && fixesOf(other).some((own) =>
      own.path === path && JSON.stringify(own.parameters) === JSON.stringify(parameters));
    if (is_done) items = items.filter((other) => !sharesTheFix(other));
    draw();
    changed(items);
  }

  function reasonForm(item, chosen) {
    const input = el("input", { required: true, maxlength: 500, placeholder: "Why?", "aria-label": "Reason" });
    const confirm = el("button.primary", {}, chosen.label);
    async function submit(event) {
      event.preventDefault();
      confirm.disabled = true;
      await send(item, chosen, input.value).catch((error) => outcome.replaceChildren(failure(error)));
      confirm.disabled = false;
    }
    return el("form.row", { submit }, input, confirm, el("button", { type: "button", click: draw }, "Back"));
  }

  function buttons(item) {
    const place = el("div.row");
    const askWhy = (chosen) => {
      place.replaceChildren(reasonForm(item, chosen));
      place.querySelector("input").focus();
    };
    const button = (own) => NEED_A_REASON.includes(own.path)
      ? el("button", { type: "button", click: () => askWhy(own) }, `${own.label}…`)
      : action(own.label, outcome, () => send(item, own));
    place.append(...fixesOf(item).map(button));
    return place.children.length ? place : instead(item);
  }

  function draw() {
    list.replaceChildren(table([...headings, "Action"], items.map((item) => [...row(item), buttons(item)]), whenEmpty));
  }
  draw();
  return [outcome, list];
}
