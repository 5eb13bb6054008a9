// One inspection of the log, with its image.

import { createDecisionBadge, createDecisionButtons, submitDecision } from "./decision.js";
import {
  buildScreenLink,
  createAlert,
  createElement,
  createEmptyState,
  createFieldList,
  setChildren,
} from "./dom.js";
import { formatDateTime } from "./format.js";
import { downloadFile, fetchJson } from "./http.js";
import { FULL_SIZE_PX, fetchImage } from "./images.js";
import { createDispositionBanner, createFindings, createZoomableFrame } from "./inspection.js";

export async function showInspection(main, parameters) {
  const path = `inspections/${encodeURIComponent(parameters.get("id"))}`;
  const problem = createElement("div.problem");
  const backLink = createElement("a.button", { href: "#history" }, "‹ History");
  const showError = (title) => (error) => setChildren(problem, createAlert(title, error.message));
  setChildren(main, createEmptyState("Loading…"));
  const inspection = await fetchJson(path).catch(
    (error) => void showError("The inspection cannot be shown.")(error),
  );
  if (!inspection) return setChildren(main, createElement("div.toolbar", {}, backLink), problem);
  const { bitmap, missingImageText } = await fetchImage(inspection, { size: FULL_SIZE_PX });
  const { inspection_id: id, serial } = inspection;
  const record = createElement("div.record");

  async function recordDecision(decision) {
    const updated = await submitDecision(id, decision, true);
    setChildren(
      problem,
      updated.relabel.problem && createAlert("Not added to the relabel pool.", updated.relabel.problem),
    );
    renderRecord(updated);
  }

  function renderRecord(row) {
    // A pending blind review must be settled in the queue, where the model's output is hidden.
    const isBlindPending = row.review?.decision === null && row.disposition !== "review";
    const onDecision = (decision) =>
      recordDecision(decision).catch(showError("The decision was not recorded."));
    const canDecide = row.disposition !== "invalid" && !isBlindPending;
    setChildren(
      record,
      createRecordFields(row),
      canDecide && createElement("div.actions", {}, createDecisionButtons(onDecision, false)),
    );
  }

  const downloadOriginal = () =>
    downloadFile(`${path}/image`, { original: true }, id).catch(showError("The download failed."));
  renderRecord(inspection);
  setChildren(
    main,
    createElement(
      "div.toolbar",
      {},
      backLink,
      serial &&
        createElement(
          "a.button",
          { href: buildScreenLink("history", { serial }) },
          "All frames of this serial",
        ),
      // Of a passed part, the log keeps only a preview.
      inspection.has_image &&
        inspection.disposition !== "pass" &&
        createElement("button", { onclick: downloadOriginal }, "Download image"),
    ),
    problem,
    createElement(
      "article.inspection.panel.stacked",
      {},
      createDispositionBanner(inspection, serial ?? "No serial", formatDateTime(inspection.timestamp)),
      createZoomableFrame(inspection, bitmap, missingImageText),
      createElement("aside", {}, createFindings(inspection, bitmap), record),
    ),
  );
}

function createRecordFields(inspection) {
  const { review, anomaly, width, height, latency_ms } = inspection;
  return createFieldList([
    ["Serial", inspection.serial],
    ["Station", inspection.station],
    ["Lot", inspection.lot],
    ["Model", inspection.model],
    ["Frame", width ? `${width} × ${height} px` : null],
    ["Latency", `${latency_ms.toFixed(1)} ms`],
    ["Anomaly score", anomaly?.score.toFixed(2)],
    ["File", inspection.file],
    ["Decision", createDecisionBadge(inspection)],
    ["Reviewer", review?.reviewer],
    ["Decided", review?.decided_at && formatDateTime(review.decided_at)],
    ["Inspection ID", createElement("small", {}, inspection.inspection_id)],
  ]);
}
