// @ts-check
"use strict";

// The address is the whole state: #ROUTE?search=WORDS&TABLE=COLUMN.DIRECTION&all=1

/** @param {string} id */
const byId = (id) => /** @type {HTMLElement} */ (document.getElementById(id));
/** @param {string} selector */
const all = (selector) => /** @type {HTMLElement[]} */ ([...document.querySelectorAll(selector)]);
const search = /** @type {HTMLInputElement} */ (byId("search"));
const views = all(".view");
const tables = /** @type {HTMLTableElement[]} */ (all("table.sortable")).map((table) => ({ table, rows: [...table.tBodies[0].rows] }));
const containers = /** @type {HTMLTableElement} */ (byId("containers")).tBodies[0];

function readAddress() {
  const [route, query] = location.hash.slice(1).split("?");
  return { route, settings: new URLSearchParams(query) };
}

/**
 * @param {string} name
 * @param {string} value
 */
function setInAddress(name, value) {
  const { route, settings } = readAddress();
  if (value) settings.set(name, value);
  else settings.delete(name);
  history.replaceState(history.state, "", settings.size ? `#${route}?${settings}` : `#${route}`);
  showRows();
}

/**
 * @param {(typeof tables)[number]} sortable
 * @param {string} order
 */
function sort({ table, rows }, order) {
  if ((table.dataset.order ?? "") === order) return;
  table.dataset.order = order;
  const [title, direction] = order.split(".");
  const headers = [...table.querySelectorAll("th")];
  const column = headers.findIndex((header) => header.textContent === title);
  const sign = direction === "descending" ? -1 : 1;
  const collator = new Intl.Collator("en", { numeric: true });
  const keyed = rows.map((row) => ({ row, figure: Number(row.cells[column]?.dataset.sort), text: row.cells[column]?.textContent ?? "" }));
  keyed.sort((a, b) => sign * (Number.isNaN(a.figure) ? collator.compare(a.text, b.text) : a.figure - b.figure));
  headers.forEach((header, index) => (header.ariaSort = index === column ? direction : null));
  // Emptied first, since taking rows out one by one lays the table out each time.
  table.tBodies[0].replaceChildren();
  keyed.forEach(({ row }) => table.tBodies[0].append(row));
}

function showRows() {
  const { route, settings } = readAddress();
  tables.forEach((own) => sort(own, settings.get(own.table.id) ?? ""));
  const words = (settings.get("search") ?? "").toLowerCase().split(/\s+/).filter(Boolean);
  const shown = settings.has("all") ? Infinity : Number(byId("rows").dataset.shown);
  let matches = 0;
  for (const row of [...containers.rows]) {
    const text = `${row.cells[0].textContent} ${row.cells[1].textContent} ${row.dataset.words}`.toLowerCase();
    const wanted = (!route || row.dataset.namespace === route) && words.every((word) => text.includes(word));
    row.hidden = !wanted || ++matches > shown;
  }
  byId("tally").textContent = matches ? `${Math.min(matches, shown)} of ${matches} shown.` : "Nothing matches.";
  byId("more").hidden = matches <= shown;
}

/** @param {HTMLElement} view */
async function unpack(view) {
  if (!view.dataset.packed) return;
  const bytes = Uint8Array.from(atob(view.dataset.packed), (letter) => letter.charCodeAt(0));
  view.innerHTML = await new Response(new Blob([bytes]).stream().pipeThrough(new DecompressionStream("gzip"))).text();
  delete view.dataset.packed;
}

/**
 * @param {string} text
 * @param {string} route
 */
function link(text, route) {
  return Object.assign(document.createElement("a"), { textContent: text, href: `#${route}` });
}

/** @param {HTMLElement} view */
const workloadOf = (view) => view.id.slice(0, view.id.lastIndexOf("/"));
/** @param {string} route */
const containersOf = (route) => views.filter((view) => view.dataset.namespace && workloadOf(view) === route);

/** @param {HTMLElement | undefined} view */
function showTrail(view) {
  const namespace = view?.dataset.namespace ?? view?.id ?? "";
  const trail = [link("All namespaces", ""), " › ", link(decodeURIComponent(namespace.slice(1).replace("/", ":")), namespace)];
  if (view?.dataset.namespace) {
    trail.push(" › ", decodeURIComponent(view.id.split("/").at(-2) ?? ""), ": ");
    containersOf(workloadOf(view)).forEach((other, index) => {
      const title = other.dataset.title ?? "";
      trail.push(index ? ", " : "", other === view ? title : link(title, other.id));
    });
  }
  byId("trail").replaceChildren(...(view ? trail : []));
}

async function showView() {
  const { route, settings } = readAddress();
  const place = history.state?.place ?? 0;
  const ofWorkload = containersOf(route);
  const view = views.find((own) => own.id === route) ?? ofWorkload.find((own) => "main" in own.dataset) ?? ofWorkload.at(0);
  if (route && !view) return location.replace("#");
  if (view) await unpack(view);
  views.forEach((own) => own.toggleAttribute("hidden", own !== view));
  byId("fleet").hidden = Boolean(view);
  byId("list").hidden = Boolean(view?.dataset.namespace);
  search.value = settings.get("search") ?? "";
  showTrail(view);
  showRows();
  scrollTo(0, place);
}

function keepPlace() {
  history.replaceState({ place: scrollY }, "");
}

/** @param {HTMLTableCellElement} header */
function sortBy(header) {
  const table = /** @type {HTMLTableElement} */ (header.closest("table"));
  const isNumeric = table.tBodies[0].rows[0]?.cells[header.cellIndex].dataset.sort !== undefined;
  const isDescending = header.ariaSort ? header.ariaSort === "ascending" : isNumeric;
  setInAddress(table.id, `${header.textContent}.${isDescending ? "descending" : "ascending"}`);
}

/** @param {HTMLElement} button */
async function copyBlock(button) {
  const block = /** @type {HTMLElement} */ (button.nextElementSibling);
  getSelection()?.selectAllChildren(block);
  // Without a secure context there is no clipboard; the selection is then ready for Ctrl-C.
  const copied = await navigator.clipboard?.writeText(block.textContent ?? "").then(() => true, () => false);
  button.textContent = copied ? "Copied" : "Selected";
}

document.addEventListener("click", (event) => {
  const target = /** @type {Element} */ (event.target);
  const button = target.closest("button");
  const header = button?.closest("th");
  if (target.closest("a")) keepPlace();
  else if (header) sortBy(header);
  else if (button?.classList.contains("copy")) copyBlock(button);
  else if (button?.id === "more") setInAddress("all", "1");
});
all("a[data-href]").forEach((own) => own.setAttribute("href", own.dataset.href ?? ""));
history.scrollRestoration = "manual";
search.addEventListener("input", () => setInAddress("search", search.value));
addEventListener("scrollend", keepPlace);
addEventListener("hashchange", showView);
addEventListener("beforeprint", () => byId("more").hidden || byId("more").click());
showView();
