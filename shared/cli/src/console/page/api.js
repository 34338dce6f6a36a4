// Calls to the server that served this page.

// A domain's 64-bit integers do not fit a JavaScript number, so their digits are kept.
function exact(_, value, context) {
  const rounded = Number.isInteger(value) && !Number.isSafeInteger(value);
  return rounded && context?.source ? JSON.rawJSON(context.source) : value;
}

// The secret moves from the address to the storage of this origin, which no other port shares. So other tabs
// have it too, and a copied link or a screenshot does not.
const address = new URL(location.href);
if (address.searchParams.has("secret")) {
  localStorage.setItem("secret", address.searchParams.get("secret"));
  address.searchParams.delete("secret");
  globalThis.history.replaceState(null, "", address);
}

/** The chosen tenant lies in the address, before the page's own part, so that links keep it. With none, lists cover all. */
export const tenant = new URLSearchParams(location.search).get("tenant")?.trim() || null;

/** The server withholds personal values until this is set. It lasts no longer than the tab's page. */
export const privacy = { showsPersonal: false };

/** The last answers that the current page has been given, by their address. */
export const answers = new Map();
const ANSWERS_KEPT = 8;

export async function call(url, options, owner = tenant) {
  if (owner && !/^[\w.:|-]+$/.test(owner)) throw new Error("A tenant's name has only A-Z a-z 0-9 . _ : | -");
  const headers = { ...options.headers, ...(owner && { "X-Foldbook-Tenant": owner }) };
  let response, text;
  try {
    response = await fetch(url, { ...options, headers });
    text = await response.text();
  } catch {
    throw new Error("The console's server did not answer. Is it still running?");
  }
  if (response.ok) return JSON.parse(text, exact);
  const problem = response.headers.get("Content-Type")?.includes("json") && JSON.parse(text);
  throw new Error(problem ? `${problem.code}: ${problem.detail}` : `${response.status}: ${text}`);
}

function urlOf(path, parameters = {}) {
  const query = new URLSearchParams(Object.entries(parameters).filter(([, value]) => value != null));
  return `/console/api/${path}?${query}`;
}

function ask(method, url, owner) {
  const headers = { "X-Foldbook-Console": localStorage.getItem("secret") ?? "" };
  if (privacy.showsPersonal) headers["X-Foldbook-Show-Personal"] = "1";
  return call(url, { method, headers }, owner);
}

export async function get(path, parameters, owner) {
  const url = urlOf(path, parameters);
  const { showsPersonal } = privacy;
  const answer = await ask("GET", url, owner);
  answers.delete(url);
  if (showsPersonal === privacy.showsPersonal) answers.set(url, answer);
  if (answers.size > ANSWERS_KEPT) answers.delete(answers.keys().next().value);
  return answer;
}

export const post = (path, parameters, owner) => ask("POST", urlOf(path, parameters), owner);

/** One of the app's own queries. */
export const read = (segments, parameters) => get(`read/${segments.map(encodeURIComponent).join("/")}`, parameters);
