// Numbers and times as text, in the browser's locale and time zone.

export const MISSING_VALUE = "–";

const TIME_OPTIONS = { hour: "2-digit", minute: "2-digit", hourCycle: "h23" };

export function formatCount(count) {
  return count.toLocaleString();
}

/** Never rounds to 0% or 100%: a yield of 100% must mean that no part was rejected. */
export function formatPercent(fraction, digits = 1) {
  if (!Number.isFinite(fraction)) return MISSING_VALUE;
  const step = 10 ** -digits;
  const percent = 100 * fraction;
  return `${(fraction > 0 && fraction < 1 ? Math.min(Math.max(percent, step), 100 - step) : percent).toFixed(digits)}%`;
}

export function formatTime(timestamp, hasSeconds = true) {
  return new Date(timestamp).toLocaleTimeString([], {
    ...TIME_OPTIONS,
    second: hasSeconds ? "2-digit" : undefined,
  });
}

export function formatDate(timestamp) {
  return new Date(timestamp).toLocaleDateString([], { dateStyle: "medium" });
}

export function formatDateTime(timestamp) {
  return `${formatDate(timestamp)} ${formatTime(timestamp)}`;
}

export function formatAge(ageMs) {
  const seconds = Math.floor(ageMs / 1000);
  if (seconds < 3) return "just now";
  if (seconds < 60) return `${seconds} s ago`;
  if (seconds < 3600) return `${Math.floor(seconds / 60)} min ago`;
  return seconds < 48 * 3600
    ? `${Math.floor(seconds / 3600)} h ago`
    : `${Math.floor(seconds / 86400)} days ago`;
}

/** "reject_rate" becomes "Reject rate". */
export function formatCode(code) {
  return code.charAt(0).toUpperCase() + code.slice(1).replaceAll("_", " ");
}

/** Add a capital and a full stop to an error message that lacks them. */
export function formatSentence(text) {
  return text.charAt(0).toUpperCase() + text.slice(1).replace(/\.?$/, ".");
}
