// The parts of one inspection's display, shared by every screen.

import { createBadge, createElement, createIcon } from "./dom.js";
import { drawCrop, drawFrame, listRegions } from "./drawing.js";
import { formatCode, formatSentence } from "./format.js";

export const DISPOSITION_NAMES = { pass: "Pass", review: "Review", fail: "Fail", invalid: "Invalid" };
const REASON_NAMES = new Map([
  ["detection", "Defect found"],
  ["count", "Too many defects"],
  ["low_confidence", "Possible defect"],
  ["anomaly", "Unlike good parts"],
  ["resolution", "Wrong resolution"],
  ["bit_depth", "Wrong bit depth"],
  ["unfamiliar", "Unfamiliar frame"],
]);
const MAX_CROPS = 12;
const MIN_ZOOM = 2;

function formatReason(code) {
  return REASON_NAMES.get(code) ?? formatCode(code);
}

/** A value that this page does not know is never shown as a pass. */
function getDisposition({ disposition }) {
  return Object.hasOwn(DISPOSITION_NAMES, disposition) ? disposition : "invalid";
}

export function createDispositionBadge(inspection) {
  const disposition = getDisposition(inspection);
  return createBadge(disposition, DISPOSITION_NAMES[disposition]);
}

/** The distinct labels of the regions, or else the reasons. */
export function summarizeFindings(inspection) {
  const labels = [...new Set(listRegions(inspection).map(({ label }) => label))];
  return (labels.length ? labels : inspection.reasons.map(formatReason)).join(", ");
}

export function createBanner(state, heading, title, subtitle) {
  return createElement(
    `header.banner.${state}`,
    {},
    createElement("strong.disposition", {}, createIcon(state), heading),
    createElement("div", {}, createElement("bdi.serial", {}, title), createElement("span", {}, subtitle)),
  );
}

export function createDispositionBanner(inspection, title, subtitle) {
  const disposition = getDisposition(inspection);
  return createBanner(disposition, DISPOSITION_NAMES[disposition], title, subtitle);
}

/** The frame with its boxes. Without a `bitmap`, any boxes are drawn on a blank frame, under `missingImageText`. */
export function createFrame(inspection, bitmap, missingImageText, options) {
  const canvas = createElement("canvas", { role: "img", "aria-label": "The inspected frame" });
  const hasContent = bitmap || listRegions(inspection).length > 0;
  if (hasContent) drawFrame(canvas, inspection, bitmap, options);
  const placeholder = !bitmap && createElement("p.placeholder", {}, createIcon("image"), missingImageText);
  return createElement("div.frame", {}, hasContent && canvas, placeholder);
}

/** A frame that a click enlarges around the pointer, without boxes. It is then panned by scrolling. */
export function createZoomableFrame(inspection, bitmap, missingImageText) {
  const frame = createFrame(inspection, bitmap, missingImageText);
  if (!bitmap) return frame;
  const canvas = frame.firstChild;
  frame.classList.add("zoomable");
  frame.append(createElement("small.hint", {}, "Click or tap to zoom"));
  canvas.onclick = ({ offsetX, offsetY }) => {
    if (!frame.classList.toggle("zoomed")) return drawFrame(canvas, inspection, bitmap);
    const { clientWidth, clientHeight } = frame;
    const fittedScale = Math.min(clientWidth / bitmap.width, clientHeight / bitmap.height);
    const scale = Math.max(1, MIN_ZOOM * fittedScale);
    drawFrame(canvas, {}, bitmap, { sidePx: scale * Math.max(bitmap.width, bitmap.height) });
    const toScrollOffset = (pointer, viewport, content) =>
      ((pointer - viewport / 2) * scale) / fittedScale + (content - viewport) / 2;
    frame.scrollTo(
      toScrollOffset(offsetX, clientWidth, canvas.width),
      toScrollOffset(offsetY, clientHeight, canvas.height),
    );
  };
  return frame;
}

/** Why the part has its disposition: the error of an invalid frame, or each region with a close-up and its size. */
export function createFindings(inspection, bitmap) {
  const regions = listRegions(inspection);
  const reasons = (inspection.reasons ?? []).map((code) =>
    createElement("span.chip", {}, formatReason(code)),
  );
  const items = regions.map((region, index) =>
    createFinding(region, inspection, index < MAX_CROPS && bitmap),
  );
  return createElement(
    "div.findings",
    {},
    reasons.length > 0 && createElement("p.reasons", {}, reasons),
    inspection.error && createElement("p.explanation", {}, formatSentence(inspection.error)),
    inspection.disposition === "pass" &&
      !regions.length &&
      createElement("p.explanation", {}, "No defect found."),
    items.length > 0 && createElement("ul", {}, items),
  );
}

function createFinding(region, inspection, bitmap) {
  const crop = bitmap && createElement("canvas", { "aria-hidden": "true" });
  if (crop) drawCrop(crop, bitmap, inspection.width, region.box_xyxy);
  const scoreName = "confidence" in region ? "confidence" : "score";
  const text = [
    createElement("strong.label", {}, region.label),
    createElement("span.size", {}, formatSize(region)),
    createElement("small", {}, `${scoreName} ${region.score.toFixed(2)}`),
  ];
  return createElement(region.needsReview ? "li.uncertain" : "li", {}, crop, createElement("div", {}, text));
}

function formatSize({ box_xyxy: [x1, y1, x2, y2], width_mm, height_mm }) {
  if (width_mm != null) return `${width_mm.toFixed(2)} × ${height_mm.toFixed(2)} mm`;
  return `${Math.round(x2 - x1)} × ${Math.round(y2 - y1)} px`;
}
