// The shift's panels on the Live screen: counts and yield, the Pareto chart and the control chart.

import { createControlChart, createParetoChart } from "./charts.js";
import {
  buildScreenLink,
  createBadge,
  createElement,
  createEmptyState,
  createRenderer,
  showDialog,
} from "./dom.js";
import { formatCount, formatPercent, formatTime } from "./format.js";
import { fetchJson, getServiceTime } from "./http.js";
import { DISPOSITION_NAMES } from "./inspection.js";
import {
  DEFAULT_SHIFT_STARTS,
  SHIFT_STARTS_PATTERN,
  computeControlChart,
  countRejects,
  findShift,
} from "./shift.js";

export function createShiftPanels(parameters) {
  const station = parameters.get("station");
  const requestedStarts = parameters.get("shifts") ?? "";
  const shiftStarts = new RegExp(`^${SHIFT_STARTS_PATTERN}$`).test(requestedStarts)
    ? requestedStarts
    : DEFAULT_SHIFT_STARTS;
  let stations = [];

  const heading = createElement("h2");
  const counts = createElement("div.counts");
  const button = createElement(
    "button",
    { onclick: () => showViewDialog(station, shiftStarts, stations) },
    "Change",
  );
  const [pareto, control] = ["classes", "control"].map((name) => createElement(`section.panel.${name}`));
  const shift = createElement(
    "section.panel.shift",
    {},
    createElement("div.toolbar", {}, heading, button),
    counts,
  );
  const renderHeading = createRenderer(heading, (text) => [
    text,
    createElement("small", {}, station ?? "All stations"),
  ]);
  const renderCounts = createRenderer(counts, createCounts);
  const renderPareto = createRenderer(pareto, createParetoView);
  const renderControl = createRenderer(control, createControlView);

  async function update() {
    const { start, end } = findShift(shiftStarts, getServiceTime());
    renderHeading(`Shift ${formatTime(start, false)}–${formatTime(end, false)}`);
    const fetchSummary = (query) =>
      fetchJson("inspections/summary", { query: { station, since: start.toISOString(), ...query } });
    const summary = await fetchSummary({ bucket_minutes: 1 });
    // Only the anomalies that went to review: one in a failed frame is already counted under its class.
    const anomalyCount =
      summary.reasons.anomaly && (await fetchSummary({ disposition: "review" })).reasons.anomaly;
    stations = Object.keys(summary.stations);
    renderCounts(summary);
    renderPareto([
      ...Object.entries(summary.classes),
      ...(anomalyCount ? [["(anomaly)", anomalyCount]] : []),
    ]);
    renderControl(summary.buckets);
  }

  return { element: createElement("div.statistics", {}, shift, pareto, control), update };
}

function createCounts(summary) {
  const createTile = (name, label, value) =>
    createElement(`div.tile.${name}`, {}, label, createElement("strong", { id: `${name}-count` }, value));
  return [
    createTile(
      "yield",
      createElement("span", {}, "Yield"),
      formatPercent(summary.pass / countRejects(summary).inspectedCount),
    ),
    createTile("total", createElement("span", {}, "Frames"), formatCount(summary.total)),
    Object.entries(DISPOSITION_NAMES).map(([name, text]) =>
      createTile(name, createBadge(name, text), formatCount(summary[name])),
    ),
    summary.lost > 0 &&
      createElement("p.error", {}, `Not counted: ${formatCount(summary.lost)} rows that the log lost.`),
  ];
}

function createParetoView(counts) {
  return [
    createElement(
      "h2",
      {},
      "Defects by class",
      counts.length > 0 && createElement("small", {}, "Frames, cumulative %"),
    ),
    counts.length ? createParetoChart(counts) : createEmptyState("No defects in this shift"),
  ];
}

function createControlView(buckets) {
  const chart = computeControlChart(buckets);
  if (!chart.points.length)
    return [createElement("h2", {}, "Reject rate"), createEmptyState("No parts in this shift")];
  const outlierCount = chart.points.filter(({ isOutOfControl }) => isOutOfControl).length;
  return [
    createElement(
      "h2",
      {},
      `Reject rate ${formatPercent(chart.mean)}`,
      outlierCount > 0 && createElement("span.error", {}, `▲ ${outlierCount} out of control`),
      createElement("small", {}, `Per ${chart.minutes} min`),
    ),
    createControlChart(chart),
  ];
}

// The choice is kept in the URL, so that a wall display can be given a bookmark.
async function showViewDialog(station, shiftStarts, stations) {
  const stationInput = createElement("input", {
    value: station,
    list: "stations",
    placeholder: "All stations",
  });
  const shiftsInput = createElement("input", {
    value: shiftStarts,
    pattern: SHIFT_STARTS_PATTERN,
    required: true,
  });
  const action = await showDialog(
    {},
    createElement("h2", {}, "Live view"),
    createElement("label", {}, "Station", stationInput),
    createElement(
      "datalist",
      { id: "stations" },
      stations.map((value) => createElement("option", { value })),
    ),
    createElement("label", {}, "Shifts start at (HH:MM, separated by commas)", shiftsInput),
    createElement("button.primary", { value: "apply" }, "Apply"),
    createElement("button", { formnovalidate: true }, "Cancel"),
  );
  const shifts = shiftsInput.value !== DEFAULT_SHIFT_STARTS && shiftsInput.value;
  if (action === "apply") location.hash = buildScreenLink("live", { station: stationInput.value, shifts });
}
