// The API key: requested in a dialog, kept for the browser tab, and sent only in a header.

import { createElement, showDialog } from "./dom.js";

const STORAGE_KEY = "flawgate.apiKey";
let pendingPrompt = null;

export function getApiKey() {
  return sessionStorage.getItem(STORAGE_KEY);
}

export function buildAuthorizationHeaders(apiKey) {
  // A header value is a byte string, and the service compares the key's UTF-8 bytes.
  return apiKey
    ? { Authorization: `Bearer ${String.fromCharCode(...new TextEncoder().encode(apiKey))}` }
    : {};
}

/** Resolve once there is a key other than `rejectedKey` to try. Concurrent requests share one dialog. */
export async function requestApiKey(rejectedKey) {
  if (getApiKey() !== rejectedKey) return;
  pendingPrompt ??= showKeyDialog(rejectedKey !== null).finally(() => (pendingPrompt = null));
  await pendingPrompt;
}

async function showKeyDialog(wasRejected) {
  const input = createElement("input", { type: "password", autocomplete: "off", required: true });
  await showDialog(
    { id: "authentication", closedby: "none" },
    createElement("h2", {}, "This service requires an API key"),
    wasRejected && createElement("p.error", { role: "alert" }, "The service rejected that key."),
    createElement("label", {}, "API key", input),
    createElement("p.muted", {}, "The key is kept until this tab is closed."),
    createElement("button.primary", {}, "Continue"),
  );
  if (input.value) sessionStorage.setItem(STORAGE_KEY, input.value);
}
