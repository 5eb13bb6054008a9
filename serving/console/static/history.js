// The History screen: a search of the inspection log.

import {
  buildScreenLink,
  createAlert,
  createElement,
  createEmptyState,
  createRow,
  createTable,
  setChildren,
} from "./dom.js";
import { formatCount, formatDateTime } from "./format.js";
import { downloadFile, fetchJson } from "./http.js";
import { DISPOSITION_NAMES, createDispositionBadge, summarizeFindings } from "./inspection.js";
import { createDecisionBadge } from "./decision.js";

const PAGE_SIZE = 50;
const TEXT_FILTERS = { serial: "Serial", station: "Station", lot: "Lot", class: "Class" };
const TIME_FILTERS = { since: "From", until: "Until" };
const HEADINGS = ["Time", "Serial", "Disposition", "Findings", "Station", "Model", "Decision"];

export function showHistory(main, parameters) {
  const form = createSearchForm(parameters);
  const query = buildQuery(form);
  const [problem, heading] = [createElement("div.problem"), createElement("h2")];
  const table = createTable(HEADINGS, []);
  const results = createElement("section.panel.fill.results", {}, createEmptyState("Searching…"));
  const olderButton = createElement(
    "button",
    { onclick: () => runAction(olderButton, "The search failed.", loadPage) },
    "Load older",
  );
  const exportButton = createElement(
    "button",
    { onclick: () => runAction(exportButton, "The export failed.", exportRows) },
    "Export CSV",
  );
  const exportRows = () => downloadFile("inspections/export", { ...query, format: "csv" }, "inspections.csv");
  let lastId;

  async function runAction(button, failureTitle, action) {
    button.disabled = true;
    setChildren(problem);
    await action().catch((error) => {
      setChildren(problem, createAlert(failureTitle, error.message));
      if (!lastId) setChildren(results);
    });
    button.disabled = false;
  }

  async function loadPage() {
    // One more row than is shown tells whether there is a next page.
    const rows = await fetchJson("inspections", {
      query: { ...query, before: lastId, limit: PAGE_SIZE + 1 },
    });
    const page = rows.slice(0, PAGE_SIZE);
    if (!lastId && !page.length) return setChildren(results, createNoResultsView(query));
    if (!lastId) {
      const toolbar = createElement("div.toolbar", {}, heading, exportButton);
      setChildren(results, toolbar, createElement("div.scroll", {}, table), olderButton);
    }
    table.tBodies[0].append(...page.map(createResultRow));
    lastId = page.at(-1)?.inspection_id ?? lastId;
    olderButton.hidden = rows.length <= PAGE_SIZE;
    const rowCount = table.tBodies[0].rows.length;
    heading.textContent = `${olderButton.hidden ? "" : "The newest "}${formatCount(rowCount)} inspection${rowCount === 1 ? "" : "s"}`;
  }

  setChildren(main, form, problem, results);
  runAction(olderButton, "The search failed.", loadPage);
  // A barcode scanner types the serial and Enter. On a tablet, focus would open the keyboard over the results.
  if (matchMedia("(pointer: fine)").matches) {
    form.elements.serial.focus();
    form.elements.serial.select();
  }
}

function createSearchForm(parameters) {
  const createInput =
    (type) =>
    ([name, text]) => {
      const input = createElement("input", {
        name,
        type,
        value: parameters.get(name),
        autocapitalize: "off",
        spellcheck: "false",
      });
      return createElement(`label.${name}`, {}, text, input);
    };
  const options = Object.entries({ "": "Any", ...DISPOSITION_NAMES }).map(([value, text]) =>
    createElement("option", { value, selected: value === parameters.get("disposition") }, text),
  );
  const form = createElement(
    "form.panel.search",
    { role: "search", autocomplete: "off" },
    Object.entries(TEXT_FILTERS).map(createInput("text")),
    createElement("label", {}, "Disposition", createElement("select", { name: "disposition" }, options)),
    Object.entries(TIME_FILTERS).map(createInput("datetime-local")),
    createElement("button.primary", {}, "Search"),
    createElement("a.button", { href: "#history" }, "Clear"),
  );
  form.onsubmit = (event) => {
    event.preventDefault();
    history.pushState(null, "", buildScreenLink("history", Object.fromEntries(new FormData(form))));
    dispatchEvent(new Event("hashchange")); // Also when the search is the same, to show new rows.
  };
  return form;
}

function buildQuery(form) {
  const entries = [...new FormData(form)].filter(([, value]) => value);
  return Object.fromEntries(
    entries.map(([name, value]) => [name, name in TIME_FILTERS ? new Date(value).toISOString() : value]),
  );
}

function createNoResultsView(query) {
  return Object.keys(query).length
    ? createEmptyState("No inspection matches", "A serial, station, lot or class must match exactly.")
    : createEmptyState("No inspections yet", "Each frame that the service receives is listed here.");
}

function createResultRow(inspection) {
  const href = buildScreenLink("inspection", { id: inspection.inspection_id });
  const createText = (text) => createElement("span.truncated", { title: text }, text);
  const cells = [
    createElement("a", { href }, formatDateTime(inspection.timestamp)),
    createText(inspection.serial),
    createDispositionBadge(inspection),
    createText(summarizeFindings(inspection)),
    createText(inspection.station),
    inspection.model,
    createDecisionBadge(inspection),
  ];
  return createRow(cells, { onclick: (event) => event.target.closest("a") || (location.hash = href) });
}
