// The gate's verdict on a version.

import { createBadge } from "./dom.js";
import { formatCode } from "./format.js";

export function createVerdictBadge(verdict) {
  return createBadge({ promote: "pass", reject: "fail" }[verdict] ?? "hold", formatCode(verdict));
}
