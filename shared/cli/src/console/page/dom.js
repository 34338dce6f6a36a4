// The pieces that pages are made of. All text enters the page in `el`, as textContent and never as markup.

// Named here, so that the linter knows them.
const { document, Node, Text } = globalThis;

export function el(tag, attributes = {}, ...children) {
  const [name, ...classes] = tag.split(".");
  const node = document.createElement(name);
  node.classList.add(...classes);
  for (const [key, value] of Object.entries(attributes)) {
    if (typeof value === "function") node.addEventListener(key, value);
    else if (value != null && value !== false) node.setAttribute(key, value === true ? "" : value);
  }
  for (const child of children.flat(Infinity)) {
    if (child instanceof Node) node.append(child);
    else if (child != null && child !== false) node.appendChild(new Text()).textContent = visible(String(child));
  }
  return node;
}

// A direction override could make one amount or name read as another.
function visible(text) {
  const escaped = (character) => `\\u{${character.codePointAt(0).toString(16)}}`;
  // deno-lint-ignore no-control-regex
  return text.replace(/[\0-\x08\x0b-\x1f\x7f\u202a-\u202e\u2066-\u2069]/g, escaped);
}

export const address = (page, parameters = {}) => `#/${page}?${new URLSearchParams(parameters)}`;
/** With an `owner`, the link leads into that tenant. */
export function link(text, page, parameters, owner) {
  const search = owner ? `?${new URLSearchParams({ tenant: owner })}` : "";
  return el("a", { href: search + address(page, parameters) }, text);
}

/** On a page of all tenants, the one that an item belongs to. JSON leaves the default one out. */
export const ownerOf = (app, item) => (app.showsAll ? item.tenant ?? "default" : undefined);

export function streamLink(name, version, owner) {
  return link(owner ? `${owner}/${name}` : name, "stream", version ? { name, version } : { name }, owner);
}

export const card = (title, ...body) => el("section.card", {}, title && el("h2", {}, title), body);
export const badge = (text, tone) => el(tone ? `span.badge.${tone}` : "span.badge", {}, text);
export const empty = (text) => el("p.padded.faint", {}, text);
export const warning = (text) => el("p.notice.warn", { role: "status" }, text);
export const notice = (text) => el("p.notice", { role: "status" }, text);
export const failure = (error) => el("p.notice.bad", { role: "alert" }, error.message);
export const count = (number, noun) => `${number.toLocaleString("en")} ${noun}${number === 1 ? "" : "s"}`;
export const heading = (title, about) => el("div", {}, el("h1", {}, title), el("p.faint", {}, about));

export function time(text) {
  return text && el("time", { datetime: text, title: text }, text.replace("T", " ").replace(/(\.\d+)?Z$/, " UTC"));
}

/** Such as "340 ms", "2.5 s" or "3 days". */
export function duration(ms) {
  const units = [["days", 86_400_000], ["h", 3_600_000], ["min", 60_000], ["s", 1000]];
  const [unit, size] = units.find(([, size]) => ms >= size * (size > 1000 ? 2 : 1)) ?? ["ms", 1];
  return `${Number((ms / size).toFixed(1))} ${unit}`;
}

/** On a narrow screen each row becomes a block, whose cells show their headings. */
export function table(headings, rows, whenEmpty) {
  if (!rows.length) return empty(whenEmpty);
  const head = el("thead", {}, el("tr", {}, headings.map((text) => el("th", {}, text))));
  const line = (row) => el("tr", {}, row.map((cell, at) => el("td", { "data-label": visible(headings[at]) }, cell)));
  return el("table.list", {}, head, el("tbody", {}, rows.map(line)));
}

/** What the server has put in place of a personal value, if anything. */
function marker(value) {
  const keys = value && typeof value === "object" ? Object.keys(value) : [];
  return keys.length === 1 && value[keys[0]] === true && ["withheld", "forgotten"].find((word) => word === keys[0]);
}

/** A JSON value's leaves, by dotted path. */
export function leaves(value, path = "", found = new Map()) {
  const nested = value && typeof value === "object" && !JSON.isRawJSON?.(value) && Object.keys(value).length;
  if (!nested || marker(value)) return found.set(path, value);
  for (const [key, inner] of Object.entries(value)) {
    // Quoted, the key "a.b" cannot be mistaken for b inside a.
    const step = /^[^."]+$/.test(key) ? key : JSON.stringify(key);
    leaves(inner, path ? `${path}.${step}` : step, found);
  }
  return found;
}

export function shown(value) {
  if (marker(value) === "withheld") return el("span.value.faint", { title: "A personal value" }, "••••••");
  if (marker(value)) return badge("forgotten", "warn");
  return el("span.value", {}, typeof value === "string" && value ? value : JSON.stringify(value));
}

export function pairs(data) {
  const fields = [...leaves(data)].filter(([path, value]) => path || !["{}", "null"].includes(JSON.stringify(value)));
  const pair = ([path, value]) => el("span", {}, el("span.faint", {}, path), " ", shown(value));
  return el("div.pairs", {}, fields.map(pair));
}

/** A button that is off while `work` runs, and shows a failure in `place`. */
export function action(label, place, work) {
  const click = async () => {
    button.disabled = true;
    await work().catch((error) => place.replaceChildren(failure(error)));
    button.disabled = false;
  };
  const button = el("button", { type: "button", click }, label);
  return button;
}

export function searchForm(label, value, button, go) {
  const input = el("input", { type: "search", placeholder: label, "aria-label": label, value });
  const submit = (event) => {
    event.preventDefault();
    visit(go(input.value.trim()));
  };
  return el("form.row", { submit }, input, el("button.primary", {}, button));
}

/** Goes to `hash`, and reads it again if the page is already there. */
export function visit(hash) {
  if (hash === location.hash) dispatchEvent(new Event("hashchange"));
  else location.hash = hash;
}

/** A list that grows by `load(cursor)`. `unfinished(searched)` words the warning that there may be more. */
export async function paged(load, draw, unfinished) {
  const [place, items] = [el("div.stack"), []];
  let searched = 0;
  async function more(cursor) {
    const page = await load(cursor);
    items.push(...page.items);
    searched += page.searched ?? 0;
    place.replaceChildren(draw(items, page));
    if (page.next) {
      const note = el("div", {}, warning(unfinished(searched)));
      place.append(el("div.row", {}, note, action("Continue", note, () => more(page.next))));
    }
  }
  await more();
  return place;
}
