// A person's decision on a part.

import { createBadge, createElement, createIcon } from "./dom.js";
import { fetchJson } from "./http.js";

export const DECISIONS = { pass: { text: "Good", key: "G" }, fail: { text: "Defective", key: "D" } };
const REVIEWER_STORAGE_KEY = "flawgate.reviewer";

/** Record `decision`, and return the updated row. Without `replace`, a conflicting decision gives status 409. */
export function submitDecision(inspectionId, decision, replace) {
  const reviewer = localStorage.getItem(REVIEWER_STORAGE_KEY) || undefined;
  return fetchJson(`reviews/${encodeURIComponent(inspectionId)}`, {
    method: "POST",
    headers: { "Content-Type": "application/json" },
    body: JSON.stringify({ decision, reviewer, replace }),
  });
}

/** Return null if the inspection needs no decision. A pending blind review is not revealed beside the model's output. */
export function createDecisionBadge({ review, disposition }) {
  if (review?.decision) return createBadge(review.decision, DECISIONS[review.decision].text);
  return review && disposition === "review" ? createElement("span.muted", {}, "Pending") : null;
}

export function createDecisionButtons(onDecision, hasKeys) {
  return Object.entries(DECISIONS).map(([decision, { text, key }]) =>
    createElement(
      `button.decision.${decision}`,
      { onclick: () => onDecision(decision), "aria-keyshortcuts": hasKeys && key },
      createIcon(decision),
      text,
      hasKeys && createElement("kbd", {}, key),
    ),
  );
}

export function createReviewerInput() {
  const input = createElement("input", {
    value: localStorage.getItem(REVIEWER_STORAGE_KEY),
    placeholder: "Reviewer (optional)",
    "aria-label": "Reviewer",
    maxlength: 100,
    oninput: () => localStorage.setItem(REVIEWER_STORAGE_KEY, input.value.trim()),
    onchange: () => input.blur(),
  });
  return input;
}
