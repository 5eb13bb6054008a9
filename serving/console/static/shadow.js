// The shadow panel: the challenger's trial, and the progress of its sequential tests.

import {
  createAlert,
  createBar,
  createElement,
  createFieldList,
  createRenderer,
  createRow,
  createTable,
} from "./dom.js";
import { formatCode, formatCount, formatDateTime, formatPercent } from "./format.js";
import { fetchJson, startPolling } from "./http.js";
import { createVerdictBadge } from "./verdict.js";

const INTERVAL_MS = 5000;
const ERROR_NAMES = { escapes: "Escapes", false_rejects: "False rejects" };
const HYPOTHESES = {
  better: ["Better", "pass"],
  within_margin: ["Within margin", "neutral"],
  worse: ["Worse", "fail"],
};

export function createShadowPanel(signal) {
  const panel = createElement("section.panel.shadow");
  const render = createRenderer(panel, createTrialView);
  const update = async () => render(await fetchJson("shadow"));
  startPolling(update, INTERVAL_MS, signal, (error) => error && render({ error: error.message }));
  return panel;
}

function createTrialView(trial) {
  const title = createElement("h2", {}, "Shadow serving");
  if (trial.error) return [title, createAlert("The trial cannot be shown.", trial.error)];
  const problem = trial.problem && createAlert("The trial has a problem.", trial.problem);
  if (trial.state === "none") {
    return [
      title,
      problem,
      createElement(
        "p.muted",
        {},
        "No challenger. A candidate that the gate holds runs here, beside the champion.",
      ),
    ];
  }
  const { challenger, champion, state, evidence, reasons } = trial;
  const stateName = state === "running" && evidence?.is_paused ? "Paused" : formatCode(state);
  return [
    createElement(
      "h2",
      {},
      `Shadow serving: version ${challenger} against version ${champion}`,
      createElement("span.chip", {}, stateName),
    ),
    problem,
    createTrialFields(trial),
    evidence && createElement("div.scroll", {}, createEvidenceTable(evidence)),
    reasons.length > 0 && createElement("p.muted", {}, reasons.join(" ")),
  ];
}

function createTrialFields({ state, verdict, started_at, expires_at, evidence }) {
  const counts = {
    compared: "Parts compared",
    disagreements: "Disagreements",
    audits: "Audit samples",
    labelled: "Labelled",
    pending: "Awaiting review",
  };
  return createFieldList([
    ["Verdict so far", state === "running" && verdict ? createVerdictBadge(verdict) : null],
    ...Object.entries(evidence ? counts : {}).map(([field, name]) => [name, formatCount(evidence[field])]),
    ["Challenger crashes", evidence?.crashes ? formatCount(evidence.crashes) : null],
    ["Started", started_at && formatDateTime(started_at)],
    ["Expires", state === "running" ? expires_at && formatDateTime(expires_at) : null],
  ]);
}

function createEvidenceTable(evidence) {
  const rows = Object.entries(ERROR_NAMES).map(([field, name]) => {
    const errors = evidence[field];
    const rateCells = ["champion", "challenger"].map((model) => [
      formatPercent(errors[`${model}_rate`]),
      createElement(
        "small",
        {},
        `${formatCount(errors[`${model}_only`])} alone, ${formatCount(errors.shared)} shared`,
      ),
    ]);
    const progressCells = Object.entries(HYPOTHESES).map(([hypothesis, [, state]]) => {
      const progress = errors[hypothesis];
      return createElement(
        `div.progress.${state}`,
        {},
        createBar(progress),
        progress >= 1 ? "Proven" : formatPercent(progress, 0),
      );
    });
    return createRow([createElement("strong", {}, name), ...rateCells, ...progressCells]);
  });
  return createTable(
    [
      "",
      "Champion",
      "Challenger",
      ...Object.values(HYPOTHESES).map(([name]) => `Proof: ${name.toLowerCase()}`),
    ],
    rows,
  );
}
