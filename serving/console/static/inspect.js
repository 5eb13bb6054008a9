// The drop-an-image page.

import { createAlert, createElement, createEmptyState, setChildren } from "./dom.js";
import { fetchJson } from "./http.js";
import { createDispositionBanner, createFindings, createFrame } from "./inspection.js";

const INSPECTION_TIMEOUT_MS = 300_000;
const input = document.querySelector("input[type=file]");
const result = document.querySelector("#result");
let latestRequestId = 0;

async function inspectFile(file) {
  const requestId = ++latestRequestId;
  // The previous image's disposition must never be displayed for this image.
  setChildren(result, createEmptyState("Inspecting…"));
  const [reply, bitmap] = await Promise.all([
    fetchJson("predict", { method: "POST", body: file, timeoutMs: INSPECTION_TIMEOUT_MS }).catch(
      (error) => error,
    ),
    createImageBitmap(file).catch(() => null),
  ]);
  if (requestId === latestRequestId) setChildren(result, createResult(file.name, reply, bitmap));
}

function createResult(fileName, reply, bitmap) {
  const isError = reply instanceof Error;
  if (isError && reply.status !== 422) return createAlert("Not inspected.", reply.message);
  const inspection = isError
    ? { disposition: "invalid", reasons: [reply.reason], error: reply.message }
    : reply;
  return createElement(
    "article.inspection.panel",
    {},
    createDispositionBanner(inspection, fileName, isError ? "Not inspected" : `Model ${reply.model}`),
    createFrame(inspection, bitmap, "This browser cannot display the file's format."),
    createElement("aside", {}, createFindings(inspection, bitmap)),
  );
}

input.onchange = () => {
  if (input.files[0]) inspectFile(input.files[0]);
  input.value = ""; // Otherwise choosing the same file again fires no event.
};
document.ondragover = (event) => event.preventDefault();
document.ondrop = (event) => {
  event.preventDefault();
  if (event.dataTransfer.files[0]) inspectFile(event.dataTransfer.files[0]);
};
