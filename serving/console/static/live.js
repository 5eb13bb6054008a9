// The Live screen: the latest part, the recent rejects, and the shift's statistics.

import {
  buildScreenLink,
  createAlert,
  createElement,
  createEmptyState,
  createPanel,
  createRenderer,
  setChildren,
} from "./dom.js";
import { formatAge, formatTime } from "./format.js";
import { HEARTBEAT_TIMEOUT_MS, fetchJson, getServiceTime, startPolling } from "./http.js";
import { fetchImage } from "./images.js";
import {
  createDispositionBadge,
  createDispositionBanner,
  createFindings,
  createFrame,
  summarizeFindings,
} from "./inspection.js";
import { createShiftPanels } from "./statistics.js";

const LATEST_INTERVAL_MS = 200;
const STATISTICS_INTERVAL_MS = 1500;
const MAX_RECENT_REJECTS = 8;
const THUMBNAIL_SIDE_PX = 240;
const IDLE_AFTER_MS = 60_000;

export function showLive(main, parameters, signal) {
  const station = parameters.get("station");
  const panels = [createLatestPanel(station), createRejectsPanel(station), createShiftPanels(parameters)];
  const problem = createElement("div.problem");
  const renderProblem = createRenderer(
    problem,
    (message) => message && createAlert("This screen is not updating.", message),
  );
  const errors = [];
  setChildren(
    main,
    problem,
    createElement(
      "div.dashboard",
      {},
      panels.map(({ element }) => element),
    ),
  );
  panels.forEach(({ element, update }, index) => {
    startPolling(update, index === 0 ? LATEST_INTERVAL_MS : STATISTICS_INTERVAL_MS, signal, (error) => {
      errors[index] = error;
      element.classList.toggle("stale", error !== null);
      renderProblem(errors.find(Boolean)?.message ?? null);
    });
  });
}

function createLatestPanel(station) {
  const element = createElement("article.inspection.panel.latest", {}, createEmptyState("Loading…"));
  const age = createElement("span");
  let displayedId;

  async function update() {
    const inspection = await fetchJson("inspections/latest", {
      query: { station },
      timeoutMs: HEARTBEAT_TIMEOUT_MS,
    });
    const id = inspection?.inspection_id ?? null;
    if (id !== displayedId) {
      // The image is fetched first, so that a disposition is never displayed with another part's image.
      const image = inspection && (await fetchImage(inspection, { timeoutMs: HEARTBEAT_TIMEOUT_MS }));
      setChildren(element, inspection ? createLatestView(inspection, image, age) : createWaitingView());
      displayedId = image?.canRetry ? undefined : id;
    }
    if (!inspection) return;
    const ageMs = getServiceTime() - Date.parse(inspection.timestamp);
    age.textContent = formatAge(ageMs);
    element.classList.toggle("idle", ageMs > IDLE_AFTER_MS);
  }

  return { element, update };
}

function createLatestView(inspection, { bitmap, missingImageText }, age) {
  const { serial, station, timestamp } = inspection;
  const view = [
    createDispositionBanner(inspection, serial ?? "No serial", [
      formatTime(timestamp),
      " · ",
      age,
      station && ` · ${station}`,
    ]),
    createFrame(inspection, bitmap, missingImageText),
    createElement("aside", {}, createFindings(inspection, bitmap)),
  ];
  bitmap?.close();
  return view;
}

function createWaitingView() {
  return createEmptyState(
    "Waiting for the first part",
    "It appears here as soon as the service has inspected it.",
  );
}

function createRejectsPanel(station) {
  const disposition = "review,fail,invalid";
  const strip = createElement("div.strip");
  let cardsById = new Map();
  const renderCards = createRenderer(strip, (ids) =>
    ids.length ? [...cardsById.values()] : createEmptyState("No rejects"),
  );

  async function update() {
    const rejects = await fetchJson("inspections", {
      query: { station, disposition, limit: MAX_RECENT_REJECTS },
    });
    const previousCards = cardsById;
    cardsById = new Map(
      rejects.map((row) => [
        row.inspection_id,
        previousCards.get(row.inspection_id) ?? createRejectCard(row),
      ]),
    );
    renderCards([...cardsById.keys()]);
    // One at a time: a browser has 6 connections to a host, and the latest part must not wait for one.
    for (const row of rejects) {
      const slot = cardsById.get(row.inspection_id).querySelector(".frame:empty");
      if (!slot) continue;
      const { bitmap, canRetry } = await fetchImage(row, { size: THUMBNAIL_SIDE_PX });
      if (!canRetry)
        slot.replaceWith(createFrame(row, bitmap, "", { sidePx: THUMBNAIL_SIDE_PX, hasCaptions: false }));
    }
  }

  return { element: createPanel("rejects", "Recent rejects", strip), update };
}

function createRejectCard(inspection) {
  const text = [
    createDispositionBadge(inspection),
    createElement("strong", {}, summarizeFindings(inspection)),
    createElement("small.serial-end", {}, createElement("bdi", {}, inspection.serial ?? "No serial")),
    createElement("small", {}, formatTime(inspection.timestamp)),
  ];
  const href = buildScreenLink("inspection", { id: inspection.inspection_id });
  return createElement("a.card", { href }, createElement("div.frame"), createElement("div.text", {}, text));
}
