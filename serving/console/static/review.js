// The Review screen: the queue of parts that need a person's decision, one key each.

import { DECISIONS, createDecisionButtons, createReviewerInput, submitDecision } from "./decision.js";
import {
  createAlert,
  createBadge,
  createElement,
  createEmptyState,
  createRenderer,
  setChildren,
} from "./dom.js";
import { formatCount, formatDateTime } from "./format.js";
import { fetchJson, startPolling } from "./http.js";
import { FULL_SIZE_PX, fetchImage } from "./images.js";
import { createBanner, createFindings, createZoomableFrame } from "./inspection.js";

const QUEUE_INTERVAL_MS = 1500;
const QUEUE_LIMIT = 50;
// A double press must not settle the next part, which nobody has looked at yet.
const MIN_VIEWING_MS = 350;

export function showReview(main, parameters, signal) {
  new ReviewScreen(main, signal);
}

class ReviewScreen {
  #items = [];
  #settledIds = new Set();
  #skippedIds = new Set();
  /** The displayed item. A poll never replaces it, so a key always applies to the part that the reviewer saw. */
  #current = null;
  #previous = null;
  #isBusy = false;

  #heading = createElement("h2");
  #notice = createElement("span.notice", { role: "status" });
  #actionProblem = createElement("div.problem");
  #stage = createElement("article.inspection.panel.stacked", {}, createEmptyState("Loading…"));
  #correctButton = createKeyButton("Correct last", "C", () =>
    this.#runAction(() => this.#showItem(this.#previous, true)),
  );

  constructor(main, signal) {
    const queueProblem = createElement("div.problem");
    const renderProblem = createRenderer(
      queueProblem,
      (text) => text && createAlert("The queue is not updating.", text),
    );
    this.#correctButton.disabled = true;
    const toolbar = createElement(
      "div.toolbar",
      {},
      this.#heading,
      this.#notice,
      this.#correctButton,
      createReviewerInput(),
    );
    setChildren(main, toolbar, queueProblem, this.#actionProblem, this.#stage);
    addEventListener("keydown", (event) => pressShortcutButton(main, event), { signal });
    startPolling(
      () => this.#pollQueue(),
      QUEUE_INTERVAL_MS,
      signal,
      (error) => {
        renderProblem(error?.message ?? null);
        if (error && !this.#current) setChildren(this.#stage);
      },
    );
  }

  async #pollQueue() {
    await this.#fetchQueue();
    if (!this.#current) await this.#runAction(() => this.#showNextItem());
  }

  async #fetchQueue() {
    const limit = Math.min(QUEUE_LIMIT + this.#skippedIds.size, 1000);
    const { pending, items } = await fetchJson("reviews", { query: { limit } });
    this.#items = items;
    this.#heading.textContent = `${formatCount(pending)} waiting`;
    dispatchEvent(new CustomEvent("reviewcount", { detail: pending }));
  }

  /** Run one action at a time. An action that is requested during another is dropped, not queued. */
  async #runAction(action) {
    if (this.#isBusy) return;
    this.#isBusy = true;
    try {
      await action();
    } finally {
      this.#isBusy = false;
    }
  }

  async #showNextItem() {
    // A response that was in flight during a decision still lists that item.
    const items = this.#items.filter(({ inspection_id }) => !this.#settledIds.has(inspection_id));
    if (items.every(({ inspection_id }) => this.#skippedIds.has(inspection_id))) this.#skippedIds.clear();
    const item = items.find(({ inspection_id }) => !this.#skippedIds.has(inspection_id));
    if (item) return this.#showItem(item, false);
    this.#current = null;
    setChildren(
      this.#stage,
      createEmptyState("Nothing to review", "A part that needs a decision appears here."),
    );
  }

  async #showItem(item, isCorrection) {
    const { bitmap, missingImageText } = await fetchImage(item, { size: FULL_SIZE_PX });
    const onDecision = (decision) => this.#runAction(() => this.#settleItem(item, decision, isCorrection));
    const decisionButtons = createDecisionButtons(onDecision, true);
    const skipButton = createKeyButton("Skip", "S", () => this.#runAction(() => this.#skipItem(item)));
    const actions = createElement("div.actions", {}, decisionButtons, skipButton);
    for (const button of decisionButtons) button.disabled = true;
    this.#current = item;
    setChildren(this.#stage, createItemView(item, bitmap, missingImageText, actions));
    // With neither an image nor a serial to find the part by, a sample's label would be a guess.
    if (item.blind && !bitmap && !item.serial) return;
    setTimeout(() => decisionButtons.forEach((button) => (button.disabled = false)), MIN_VIEWING_MS);
  }

  async #skipItem(item) {
    this.#skippedIds.add(item.inspection_id);
    await this.#showNextItem();
  }

  async #settleItem(item, decision, isCorrection) {
    try {
      const { relabel } = await submitDecision(item.inspection_id, decision, isCorrection);
      setChildren(
        this.#notice,
        createElement("span.truncated", {}, getItemTitle(item)),
        createBadge(decision, DECISIONS[decision].text),
      );
      setChildren(
        this.#actionProblem,
        relabel.problem && createAlert("Recorded, but not added to the relabel pool.", relabel.problem),
      );
    } catch (error) {
      setChildren(this.#notice);
      setChildren(this.#actionProblem, createAlert("The decision was not recorded.", error.message));
      // With 409, another reviewer has settled the item, and with 404 its row has expired.
      if (error.status !== 409 && error.status !== 404) return;
    }
    this.#settledIds.add(item.inspection_id);
    this.#previous = item;
    this.#correctButton.disabled = false;
    await this.#fetchQueue().catch(() => {}); // The next poll reports a failure.
    await this.#showNextItem();
  }
}

function getItemTitle(item) {
  return item.serial ?? (item.blind ? "Blind sample" : "No serial");
}

function createItemView(item, bitmap, missingImageText, actions) {
  const subtitle = [formatDateTime(item.timestamp), item.station && ` · ${item.station}`];
  const blindNote = createElement(
    "p.explanation",
    {},
    "This review is blind: what the models found is hidden.",
  );
  const frame = createZoomableFrame(item.blind ? {} : item, bitmap, missingImageText);
  const findings = item.blind ? createElement("div.findings", {}, blindNote) : createFindings(item, bitmap);
  return [
    createBanner("review", "Review", getItemTitle(item), subtitle),
    frame,
    createElement("aside", {}, findings, actions),
  ];
}

function createKeyButton(text, key, onclick) {
  return createElement("button", { onclick, "aria-keyshortcuts": key }, text, createElement("kbd", {}, key));
}

function pressShortcutButton(main, event) {
  const hasModifier = event.ctrlKey || event.metaKey || event.altKey;
  if (event.repeat || hasModifier || event.target.closest("input, dialog")) return;
  const buttons = [...main.querySelectorAll("[aria-keyshortcuts]")];
  buttons.find((button) => button.getAttribute("aria-keyshortcuts") === event.key.toUpperCase())?.click();
}
