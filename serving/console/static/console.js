// The console's entry point: routing by the URL's fragment, the connection indicator and the alarms.

import { showInspection } from "./detail.js";
import { createBadge, createElement, createIcon, createRenderer, setChildren } from "./dom.js";
import { formatCode, formatCount, formatTime } from "./format.js";
import { showHistory } from "./history.js";
import { HEARTBEAT_TIMEOUT_MS, fetchJson, getServiceTime, startPolling } from "./http.js";
import { showLive } from "./live.js";
import { showModels } from "./models.js";
import { showReview } from "./review.js";

const SCREENS = new Map([
  ["live", { show: showLive, tab: "live" }],
  ["history", { show: showHistory, tab: "history" }],
  ["inspection", { show: showInspection, tab: "history" }],
  ["review", { show: showReview, tab: "review" }],
  ["models", { show: showModels, tab: "models" }],
]);

let screenController = new AbortController();
let lastContactTime = null;

function showScreen() {
  const [name, query] = location.hash.slice(1).split(/\?(.*)/s);
  const { show, tab } = SCREENS.get(name) ?? SCREENS.get("live");
  screenController.abort();
  screenController = new AbortController();
  for (const link of document.querySelectorAll("nav a"))
    link.ariaCurrent = link.hash === `#${tab}` ? "page" : null;
  document.title = `${formatCode(tab)} · flawgate`;
  // A new element, so that a late response to the previous screen cannot change this one.
  const main = createElement(`main.${tab}-screen`);
  document.querySelector("main").replaceWith(main);
  show(main, new URLSearchParams(query), screenController.signal);
}

const renderAlarms = createRenderer(document.querySelector("#alarms"), (alarms) =>
  alarms.map(({ kind, message }) => {
    const text = createElement("span", {}, createElement("strong", {}, `${formatCode(kind)}.`), " ", message);
    return createElement(kind === "connection_lost" ? "p.alert" : "p.alarm", {}, createIcon("alarm"), text);
  }),
);
const renderConnection = createRenderer(document.querySelector("#connection"), (isConnected) =>
  isConnected ? createBadge("pass", "Connected") : createBadge("fail", "Disconnected"),
);

async function updateStatus() {
  const { model, alarms } = await fetchJson("status", { timeoutMs: HEARTBEAT_TIMEOUT_MS });
  lastContactTime = getServiceTime();
  setChildren(document.querySelector("#model"), `Model ${model}`);
  renderAlarms(alarms);
}

function showConnectionState(error) {
  document.body.classList.toggle("disconnected", error !== null);
  renderConnection(error === null);
  if (!error) return;
  const lastContact = lastContactTime ? ` The last update was at ${formatTime(lastContactTime)}.` : "";
  renderAlarms([{ kind: "connection_lost", message: `${error.message}${lastContact} Retrying.` }]);
}

async function updateReviewCount() {
  const { pending } = await fetchJson("reviews", { query: { limit: 1 } });
  showReviewCount(pending);
}

function showReviewCount(pending) {
  Object.assign(document.querySelector("#review-count"), {
    hidden: !pending,
    textContent: formatCount(pending),
  });
}

addEventListener("hashchange", showScreen);
addEventListener("reviewcount", ({ detail }) => showReviewCount(detail));
showScreen();
const { signal } = new AbortController();
startPolling(updateStatus, 1000, signal, showConnectionState);
startPolling(updateReviewCount, 3000, signal, (error) => error && showReviewCount(0));
