// The Models screen: each version's verdicts, reports and test scores, and the champion's history.

import { createScoreChart } from "./charts.js";
import {
  createAlert,
  createElement,
  createEmptyState,
  createPanel,
  createRow,
  createTable,
  setChildren,
} from "./dom.js";
import { MISSING_VALUE, formatCode, formatDateTime, formatPercent } from "./format.js";
import { fetchJson } from "./http.js";
import { createShadowPanel } from "./shadow.js";
import { createVerdictBadge } from "./verdict.js";

const METRIC_NAMES = {
  map50: "mAP50",
  f1: "F1",
  escape_rate: "Escape rate",
  false_reject_rate: "False-reject rate",
};
const MAX_CHARTED_VERSIONS = 30;

export async function showModels(main, parameters, signal) {
  const registryView = createElement("div.registry", {}, createEmptyState("Loading…"));
  setChildren(main, createShadowPanel(signal), registryView);
  try {
    const registry = await fetchJson("models");
    setChildren(
      registryView,
      createScorePanels(registry),
      createVersionsPanel(registry),
      createHistoryPanel(registry),
    );
  } catch (error) {
    setChildren(registryView, createAlert("The versions cannot be listed.", error.message));
  }
}

function createScorePanels({ versions, history }) {
  const champions = new Set(history.map(({ champion }) => champion));
  const panels = Object.entries(METRIC_NAMES).map(([metric, name]) => {
    const points = versions.slice(-MAX_CHARTED_VERSIONS).flatMap(({ version, gate_records }) => {
      const test = gate_records.findLast(({ test }) => test)?.test;
      if (test?.[metric] == null) return [];
      return {
        version,
        value: test[metric],
        interval: test.intervals[metric],
        wasChampion: champions.has(version),
      };
    });
    const title = [
      name,
      createElement("small", {}, metric.endsWith("_rate") ? "Lower is better" : "Higher is better"),
    ];
    return createPanel(
      "score",
      title,
      points.length ? createScoreChart(name, points) : createEmptyState("Not measured"),
    );
  });
  const legend =
    "● Has been the champion   ○ Never promoted   Bars are 95% intervals, on the test split at the time of each verdict.";
  return [createElement("div.scores", {}, panels), createElement("small.legend", {}, legend)];
}

function createVersionsPanel({ versions, champion }) {
  const headings = ["Version", "Judged", "Verdict", ...Object.values(METRIC_NAMES), ""];
  const rows = versions.toReversed().flatMap((model) =>
    model.gate_records.toReversed().map((record, index) => {
      const versionCell = index === 0 && createVersionCell(model, model.version === champion);
      return createRow([versionCell, ...createRecordCells(model.version, record)], {
        class: index > 0 && "earlier",
      });
    }),
  );
  return createPanel("versions", "Versions", createElement("div.scroll", {}, createTable(headings, rows)));
}

function createVersionCell({ version, candidate, architecture, data_version }, isChampion) {
  return [
    createElement("strong.version", {}, version, isChampion && createElement("span.chip", {}, "★ Champion")),
    createElement("small", {}, [...new Set([candidate, architecture])].join(" · ")),
    createElement("small", {}, `data version ${data_version}`),
  ];
}

function createRecordCells(version, record) {
  const {
    number,
    recorded_at,
    source,
    verdict,
    reasons,
    champion_warnings,
    compared_with,
    test,
    has_report,
  } = record;
  const reference = compared_with ? `against version ${compared_with}` : "as a first model";
  const href = `console/report?${new URLSearchParams({ version, record: number })}`;
  return [
    [
      formatDateTime(recorded_at),
      createElement("small", {}, reference),
      source === "shadow" && createElement("small", {}, "on live parts"),
    ],
    [
      createVerdictBadge(verdict),
      createElement("small.reason", { title: reasons.join("\n") }, reasons[0]),
      champion_warnings.map((warning) => createElement("small.reason.error", {}, warning)),
    ],
    ...Object.keys(METRIC_NAMES).map((metric) => formatPercent(test?.[metric])),
    has_report ? createElement("a.button", { href }, "Report") : createElement("small", {}, "No report"),
  ];
}

function createHistoryPanel({ history }) {
  const rows = history
    .toReversed()
    .map(({ at, action, by_gate, previous, champion, reason }) =>
      createRow([
        formatDateTime(at),
        formatCode(action),
        by_gate ? "Gate" : "Manual",
        previous ?? MISSING_VALUE,
        champion,
        createElement("small.reason", {}, reason),
      ]),
    );
  const table = createTable(["Time", "Action", "By", "From", "To", "Reason"], rows);
  return createPanel("moves", "Champion history", createElement("div.scroll", {}, table));
}
