// The images of the inspection log. They are fetched, because an <img> cannot send the API key.

import { fetchBlob } from "./http.js";

/** The longest side that the service renders. */
export const FULL_SIZE_PX = 4096;

/** Return {bitmap}, or a null `bitmap` with `missingImageText` and whether a retry may succeed, as `canRetry`. */
export async function fetchImage({ inspection_id, has_image }, { size, timeoutMs } = {}) {
  if (!has_image) return { bitmap: null, missingImageText: "No image is kept." };
  try {
    const blob = await fetchBlob(`inspections/${encodeURIComponent(inspection_id)}/image`, {
      query: { size },
      timeoutMs,
    });
    return { bitmap: await createImageBitmap(blob) };
  } catch (error) {
    const texts = { 404: "No image is kept.", 422: "The file is not a readable image." };
    return {
      bitmap: null,
      missingImageText: texts[error.status] ?? "The image did not load.",
      canRetry: !texts[error.status],
    };
  }
}
