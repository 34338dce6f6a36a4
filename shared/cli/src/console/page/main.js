// Shows the page that the address names, so that every page can be linked to.

import { get, tenant } from "./api.js";
import { el, failure } from "./dom.js";
import { inbox, outbox, parked, status } from "./operations.js";
import { correlation, streams } from "./search.js";
import { stream } from "./stream.js";
import { views } from "./views.js";

// Named here, so that the linter knows it.
const { document } = globalThis;

const pages = new Map(Object.entries({ streams, stream, correlation, views, status, parked, inbox, outbox }));
const sections = ["Streams", "Correlation", "Views", "Status", "Parked", "Inbox", "Outbox"];
const main = document.querySelector("main");
let app;
let latest = 0;

function tenantForm() {
  const input = el("input", { "aria-label": "Tenant", placeholder: "default", value: tenant, size: 14 });
  function submit(event) {
    event.preventDefault();
    location.search = new URLSearchParams({ tenant: input.value.trim() });
  }
  return el("form.row", { submit }, input, el("button", {}, "Show tenant"));
}

async function show() {
  const turn = ++latest;
  const [, name = "streams", query] = location.hash.match(/^#\/(\w+)\??(.*)$/) ?? [];
  const tab = (label) => {
    const page = label.toLowerCase();
    const current = page === name || page === `${name}s`;
    return el("a", { href: `#/${page}`, "aria-current": current && "page" }, label);
  };
  document.querySelector("nav").replaceChildren(...sections.map(tab));
  main.replaceChildren(el("p.faint", {}, "Loading…"));
  let content;
  try {
    app ??= await get("app");
    document.querySelector("#target").textContent = [app.name, app.target, app.tenant].filter(Boolean).join(" · ");
    document.querySelector("#tenant").replaceChildren(app.chooses_tenant ? tenantForm() : "");
    if (!pages.has(name)) throw new Error(`There is no page ${name}.`);
    content = await pages.get(name)(app, Object.fromEntries(new URLSearchParams(query)));
  } catch (error) {
    content = failure(error);
  }
  // A slow answer must not replace a page that was asked for after it.
  if (turn === latest) main.replaceChildren(el("div", {}, content));
}

addEventListener("hashchange", show);
show();
