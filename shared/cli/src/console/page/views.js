// The rows of the app's views.

import { read } from "./api.js";
import { address, card, el, empty, failure, heading, leaves, link, paged, pairs, searchForm, shown, table, visit, warning } from "./dom.js";

export async function views(app, { name, prefix, key, ...listed }) {
  const view = name ? app.views.find((view) => view.name === name) : app.views[0];
  if (!view) return card(null, empty(name ? `There is no view ${name}.` : "This app has no views."));
  name = view.name;
  const tab = ({ name }) => (name === view.name ? el("strong", {}, name) : link(name, "views", { name }));
  const byPrefix = (text) => address("views", { name, prefix: text });
  const content = key ? oneRow(view, key) : rows(view, prefix ? { prefix } : { listing: view.listings[0], ...listed });
  return [
    heading("Views", `${name} follows ${[...new Set(view.sources)].join(" and ")} streams.`),
    el("div.row", {}, app.views.map(tab)),
    searchForm(view.shared ? "First part of a key" : `Id of the ${view.source}`, prefix, "Show rows", byPrefix),
    view.listings.length > 0 && listingForm(view, listed),
    await content.catch(failure),
  ];
}

/** Chooses a listing, a group of it, a range and a direction. */
function listingForm(view, chosen) {
  const select = (label, parameter, values) => {
    const option = (value) => el("option", { value, selected: value === chosen[parameter] }, value);
    return el("select", { "aria-label": label, name: parameter }, values.map(option));
  };
  const input = (label, parameter) =>
    el("input", { placeholder: label, "aria-label": label, name: parameter, value: chosen[parameter] });
  const fields = [
    select("Listing", "listing", view.listings),
    input("Group", "group"),
    input("From", "from"),
    input("To", "to"),
    select("Order", "order", ["asc", "desc"]),
  ];
  function submit(event) {
    event.preventDefault();
    const filled = fields.map((field) => [field.name, field.value.trim()]).filter(([, value]) => value);
    visit(address("views", { name: view.name, ...Object.fromEntries(filled) }));
  }
  return el("form.row", { submit }, fields, el("button.primary", {}, "List"));
}

/** A column for each field that any of the values has, after the `leading` cells. */
function fieldTable(values, whenEmpty, leadingHeadings = [], leading = []) {
  const isStruct = (value) => value?.constructor === Object && !leaves(value).has("");
  const structs = values.map((value) => (isStruct(value) ? value : { value }));
  const fields = [...new Set(structs.flatMap(Object.keys))];
  const cell = (value) => (value == null ? null : leaves(value).has("") ? shown(value) : pairs(value));
  const row = (struct, at) => [...(leading[at] ?? []), ...fields.map((name) => cell(Object.hasOwn(struct, name) ? struct[name] : null))];
  return table([...leadingHeadings, ...fields], structs.map(row), whenEmpty);
}

const marked = (page, content) =>
  el("div.stack", {}, page.stale && warning("This view is being rebuilt, and its rows may be behind."), content);

async function rows({ name, listings, grouped }, chosen) {
  if (grouped.includes(chosen.listing) && !chosen.group) return card(null, empty("This listing has groups. Name one."));
  if (!chosen.prefix && !listings.length) return card(null, empty("This view has no listings. Name the rows to show."));
  const lead = ({ key, version }) => [link(key, "views", { name, key }), version];
  const draw = (items, page) =>
    marked(page, card(null, fieldTable(items.map(({ data }) => data), "No rows.", ["Key", "Version"], items.map(lead))));
  return paged((cursor) => read(["views", name], { ...chosen, cursor }), draw, () => "There are more rows.");
}

async function oneRow(view, key) {
  const load = async (cursor) => {
    const row = await read(["views", view.name, ...key.split("/")], { cursor });
    if (!view.lines) return { ...row, items: [] };
    const { lines, ...data } = row.data;
    return { ...row, data, items: lines };
  };
  const draw = (lines, row) => marked(row, [
    card(`${key} at version ${row.version}`, el("div.padded", {}, pairs(row.data))),
    view.lines && card("Lines", fieldTable(lines, "No lines.")),
  ]);
  return paged(load, draw, () => "There are more lines.");
}
