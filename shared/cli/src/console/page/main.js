// Shows the page that the address names, so that every page can be linked to.

import { activity } from "./activity.js";
import { answers, get, privacy, tenant } from "./api.js";
import { card, el, failure, heading, link } from "./dom.js";
import { inbox, outbox, parked, timers } from "./operations.js";
import { correlation, streams } from "./search.js";
import { status, tenants } from "./status.js";
import { story } from "./story.js";
import { stream } from "./stream.js";
import { views } from "./views.js";

// Named here, so that the linter knows it.
const { document } = globalThis;

const ofAnyTenants = { status, tenants, activity, streams, parked, timers, inbox, outbox };
const ofOneTenant = { stream, story, views, correlation };
const pages = new Map(Object.entries({ ...ofAnyTenants, ...ofOneTenant }));
const sections = ["Status", "Tenants", "Activity", "Streams", "Views", "Correlation", "Parked", "Timers", "Inbox", "Outbox"];
const main = document.querySelector("main");
let app;
let latest = 0;

async function describeApp() {
  const app = await get("app");
  app.showsAll = app.chooses_tenant && !tenant;
  // While the store is closed or being migrated there is no list, and Status says why.
  app.tenants = app.chooses_tenant ? await get("tenants", {}, null).catch(() => []) : [];
  const target = el("span", { id: "target" }, [app.name, app.target, app.tenant].filter(Boolean).join(" · "));
  const settings = [app.chooses_tenant && tenantChoice(app), privacySwitch(), target];
  document.querySelector("#settings").replaceChildren(...settings.filter(Boolean));
  return app;
}

const openTenants = (app) => app.tenants.filter(({ state }) => !state.includes("remov")).map(({ name }) => name);

function tenantChoice(app) {
  const option = (value) => el("option", { value, selected: value === (tenant ?? "") }, value || "All tenants");
  const change = ({ target }) => (location.search = target.value && new URLSearchParams({ tenant: target.value }));
  return el("select", { "aria-label": "Tenant", change }, [...new Set(["", ...openTenants(app), tenant ?? ""])].map(option));
}

function privacySwitch() {
  function change({ target }) {
    privacy.showsPersonal = target.checked;
    show();
  }
  return el("label.switch", {}, el("input", { type: "checkbox", autocomplete: "off", change }), "Show personal values");
}

function askForATenant(name, parameters) {
  const links = openTenants(app).map((owner) => link(owner, name, parameters, owner));
  return [heading("Which tenant?", "This page shows one tenant at a time."), card(null, el("div.row.padded", {}, links))];
}

/** What the page was drawn from, as the server sent it. */
function rawJson() {
  const text = el("div.stack.padded");
  const one = ([url, answer]) => el("div", {}, el("code.faint", {}, url), el("pre", {}, JSON.stringify(answer, null, 2)));
  const toggle = () => text.replaceChildren(...[...answers].map(one));
  return el("details.card", { toggle }, el("summary.padded", {}, "Raw JSON"), text);
}

function showSections(name) {
  const tab = (label) => {
    const page = label.toLowerCase();
    const current = page === name || (page === "streams" && ["stream", "story"].includes(name));
    return el("a", { href: `#/${page}`, "aria-current": current && "page" }, label);
  };
  const shown = sections.filter((label) => label !== "Tenants" || app?.chooses_tenant);
  document.querySelector("nav").replaceChildren(...shown.map(tab));
}

async function show() {
  const turn = ++latest;
  const [, name = "status", query] = location.hash.match(/^#\/(\w+)\??(.*)$/) ?? [];
  const parameters = Object.fromEntries(new URLSearchParams(query));
  main.replaceChildren(el("p.faint", {}, "Loading…"));
  let content;
  try {
    app ??= await describeApp();
    showSections(name);
    answers.clear();
    if (!pages.has(name)) throw new Error(`There is no page ${name}.`);
    const needsATenant = app.showsAll && name in ofOneTenant;
    content = needsATenant ? askForATenant(name, parameters) : await pages.get(name)(app, parameters);
  } catch (error) {
    content = failure(error);
  }
  // A slow answer must not replace a page that was asked for after it.
  if (turn === latest) main.replaceChildren(el("div", {}, content, answers.size > 0 && rawJson()));
}

addEventListener("hashchange", show);
show();
