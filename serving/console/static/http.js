// Requests to the service, and polling.

import { buildAuthorizationHeaders, getApiKey, requestApiKey } from "./auth.js";

// Relative to this module, so that the pages also work under a reverse proxy's path prefix.
const SERVICE_URL = new URL("../", import.meta.url);
const DEFAULT_TIMEOUT_MS = 30_000;
const DOWNLOAD_TIMEOUT_MS = 3_600_000;
/** After this time without a response, a screen stops presenting its data as current. */
export const HEARTBEAT_TIMEOUT_MS = 4000;

/** `status` is the HTTP status, or 0 if no response arrived. `reason` is the code of an invalid frame. */
export class RequestError extends Error {
  constructor(status, message, reason) {
    super(message);
    Object.assign(this, { status, reason });
  }
}

let clockOffsetMs = 0;

/** The service's time. A tablet's clock may be wrong, and every timestamp in the log is the service's. */
export function getServiceTime() {
  return new Date(Date.now() + clockOffsetMs);
}

function updateClockOffset(response) {
  const offsetMs = Date.parse(response.headers.get("Date")) - Date.now();
  // The header has a resolution of 1 s, and the server refreshes it once a second.
  if (Math.abs(offsetMs - clockOffsetMs) > 5000) clockOffsetMs = offsetMs;
}

/** Return the response's body as a Blob. Prompts for the API key after a 401. Throws RequestError. */
export async function fetchBlob(
  path,
  { query = {}, timeoutMs = DEFAULT_TIMEOUT_MS, headers, ...options } = {},
) {
  const url = new URL(path, SERVICE_URL);
  for (const [name, values] of Object.entries(query)) {
    for (const value of [values].flat()) if (value || value === 0) url.searchParams.append(name, value);
  }
  while (true) {
    const apiKey = getApiKey();
    let response, body;
    try {
      response = await fetch(url, {
        ...options,
        headers: { ...headers, ...buildAuthorizationHeaders(apiKey) },
        cache: "no-store",
        signal: AbortSignal.timeout(timeoutMs),
      });
      updateClockOffset(response);
      body = await response.blob();
    } catch (error) {
      const detail = error.name === "TimeoutError" ? ` within ${timeoutMs / 1000} s` : "";
      throw new RequestError(0, `The service did not respond${detail}.`);
    }
    if (response.ok) return body;
    if (response.status !== 401) throw await parseError(response.status, body);
    await requestApiKey(apiKey);
  }
}

export async function fetchJson(path, options) {
  return JSON.parse(await (await fetchBlob(path, options)).text());
}

async function parseError(status, body) {
  // A reverse proxy's error page is not JSON.
  const { error, reason } = await body
    .text()
    .then(JSON.parse)
    .catch(() => ({}));
  return new RequestError(status, error ?? `The service responded with status ${status}.`, reason);
}

/**
 * Call `update` repeatedly until `signal` is aborted, never twice at once.
 * `onResult` receives null after a success, and the error after a failure.
 */
export async function startPolling(update, intervalMs, signal, onResult) {
  while (!signal.aborted) {
    const error = await update().then(
      () => null,
      (error) => error,
    );
    if (signal.aborted) return;
    onResult(error);
    await new Promise((resolve) => setTimeout(resolve, error ? Math.max(intervalMs, 1000) : intervalMs));
  }
}

/** Save the response as a file. A plain link cannot send the API key. The browser adds a missing suffix. */
export async function downloadFile(path, query, fileName) {
  const href = URL.createObjectURL(await fetchBlob(path, { query, timeoutMs: DOWNLOAD_TIMEOUT_MS }));
  Object.assign(document.createElement("a"), { href, download: fileName }).click();
  setTimeout(() => URL.revokeObjectURL(href), 60_000);
}
