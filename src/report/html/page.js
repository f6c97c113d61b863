// @ts-check
"use strict";

/** @param {string} id */
const byId = (id) => /** @type {HTMLElement} */ (document.getElementById(id));
const search = /** @type {HTMLInputElement} */ (byId("search"));
const containers = /** @type {HTMLTableElement} */ (byId("containers")).tBodies[0];
const templates = [...document.querySelectorAll("template")];
let showAll = false;

function filterRows() {
  const route = location.hash.slice(1);
  const words = search.value.toLowerCase().split(/\s+/).filter(Boolean);
  const shown = showAll ? Infinity : Number(byId("rows").dataset.shown);
  let matches = 0;
  for (const row of [...containers.rows]) {
    const text = `${row.cells[0].textContent} ${row.lastElementChild?.textContent}`.toLowerCase();
    const wanted = (!route || row.dataset.namespace === route) && words.every((word) => text.includes(word));
    row.hidden = !wanted || ++matches > shown;
  }
  byId("tally").textContent = matches ? `${Math.min(matches, shown)} of ${matches} shown.` : "Nothing matches.";
  byId("more").hidden = matches <= shown;
}

/** @param {HTMLElement} figure */
async function unpackChart(figure) {
  const bytes = Uint8Array.from(atob(figure.dataset.chart ?? ""), (letter) => letter.charCodeAt(0));
  delete figure.dataset.chart;
  const svg = await new Response(new Blob([bytes]).stream().pipeThrough(new DecompressionStream("gzip"))).text();
  figure.replaceChildren(new DOMParser().parseFromString(svg, "image/svg+xml").documentElement);
}

/**
 * @param {string} text
 * @param {string} route
 */
function link(text, route) {
  return Object.assign(document.createElement("a"), { textContent: text, href: `#${route}` });
}

function showView() {
  const route = location.hash.slice(1);
  const parts = route.split("/").slice(1);
  const workload = templates.filter((template) => template.dataset.workload === route);
  const notes = templates.filter((template) => template.dataset.namespace === route);
  byId("details").replaceChildren(...[...workload, ...notes].map((template) => template.content.cloneNode(true)));
  byId("fleet").hidden = Boolean(route);
  byId("list").hidden = workload.length > 0;

  const namespace = workload.length ? parts.slice(0, -2) : parts;
  const trail = [link("All namespaces", ""), " › ", link(decodeURIComponent(namespace.join(":")), `/${namespace.join("/")}`)];
  if (workload.length) trail.push(" › ", decodeURIComponent(parts[parts.length - 1]));
  byId("trail").replaceChildren(...(route ? trail : []));
  document.querySelectorAll("figure[data-chart]").forEach((figure) => unpackChart(/** @type {HTMLElement} */ (figure)));
  filterRows();
  scrollTo(0, 0);
}

/** @param {HTMLTableCellElement} header */
function sortBy(header) {
  const table = /** @type {HTMLTableElement} */ (header.closest("table"));
  const keyed = [...table.tBodies[0].rows].map((row) => ({ row, cell: row.cells[header.cellIndex] }));
  const numeric = keyed[0]?.cell.dataset.sort !== undefined;
  const descending = header.ariaSort ? header.ariaSort === "ascending" : numeric;
  const collator = new Intl.Collator("en", { numeric: true });
  keyed.sort(({ cell: a }, { cell: b }) => {
    const order = numeric ? Number(a.dataset.sort) - Number(b.dataset.sort) : collator.compare(a.textContent ?? "", b.textContent ?? "");
    return descending ? -order : order;
  });
  table.querySelectorAll("th").forEach((other) => other.removeAttribute("aria-sort"));
  header.ariaSort = descending ? "descending" : "ascending";
  table.tBodies[0].replaceChildren();
  keyed.forEach(({ row }) => table.tBodies[0].append(row));
  filterRows();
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
  const button = /** @type {Element} */ (event.target).closest("button");
  const header = button?.closest("th");
  if (header) sortBy(header);
  else if (button?.classList.contains("copy")) copyBlock(button);
  else if (button?.id === "more") {
    showAll = true;
    filterRows();
  }
});
search.addEventListener("input", filterRows);
addEventListener("hashchange", showView);
addEventListener("beforeprint", () => byId("more").click());
showView();
