// Draws a frame and its boxes on a canvas.

const DETECTION_COLOR = "#ff3b30";
const REVIEW_COLOR = "#ffb020";
const FRAME_SIDE_PX = 1200;
const CROP_SIDE_PX = 192;

/**
 * Return the regions to outline: the detections, then the boxes in the review band, then the anomaly
 * if it is a reason for the disposition and no box marks it already.
 */
export function listRegions({ detections, review_detections, anomaly, reasons }) {
  const toRegion = (needsReview) => (detection) => ({
    ...detection,
    score: detection.confidence,
    needsReview,
  });
  const regions = [
    ...(detections ?? []).map(toRegion(false)),
    ...(review_detections ?? []).map(toRegion(true)),
  ];
  if (
    reasons?.includes("anomaly") &&
    !regions.some(({ box_xyxy }) => doBoxesOverlap(box_xyxy, anomaly.box_xyxy))
  ) {
    regions.push({ ...anomaly, label: "anomaly", needsReview: true });
  }
  return regions;
}

function doBoxesOverlap(first, second) {
  return first[0] < second[2] && second[0] < first[2] && first[1] < second[3] && second[1] < first[3];
}

/** Draw `bitmap`, which may be null or downscaled, with the regions of `inspection`. */
export function drawFrame(canvas, inspection, bitmap, { sidePx = FRAME_SIDE_PX, hasCaptions = true } = {}) {
  const [width, height] = [inspection.width ?? bitmap.width, inspection.height ?? bitmap.height];
  const scale = sidePx / Math.max(width, height);
  Object.assign(canvas, { width: Math.max(1, width * scale), height: Math.max(1, height * scale) });
  const context = canvas.getContext("2d");
  context.imageSmoothingQuality = "high";
  if (bitmap) context.drawImage(bitmap, 0, 0, canvas.width, canvas.height);
  context.lineWidth = Math.max(4, sidePx / 200);
  // In reverse, so that the most confident detection is drawn on top.
  for (const region of listRegions(inspection).reverse()) {
    const [x1, y1, x2, y2] = region.box_xyxy.map((coordinate) => coordinate * scale);
    context.strokeStyle = context.fillStyle = region.needsReview ? REVIEW_COLOR : DETECTION_COLOR;
    context.setLineDash(region.needsReview ? [4 * context.lineWidth, 2 * context.lineWidth] : []);
    context.strokeRect(x1, y1, x2 - x1, y2 - y1);
    if (hasCaptions) drawCaption(context, region, x1, y1, y2);
  }
}

function drawCaption(context, { label, score, needsReview }, x1, y1, y2) {
  const caption = `${label} ${score.toFixed(2)}`;
  const [height, padding, { canvas }] = [62, 14, context];
  Object.assign(context, { font: "600 42px system-ui, sans-serif", textBaseline: "middle" });
  const width = Math.min(context.measureText(caption).width + 2 * padding, canvas.width);
  const x = Math.max(0, Math.min(x1 - context.lineWidth / 2, canvas.width - width));
  const y = y1 >= height ? y1 - height : Math.max(0, Math.min(y2, canvas.height - height));
  context.fillRect(x, y, width, height);
  context.fillStyle = needsReview ? "#000" : "#fff";
  context.fillText(caption, x + padding, y + height / 2 + 2, width - 2 * padding);
}

/** Draw a square close-up of `box_xyxy`, without an outline that could hide the defect. */
export function drawCrop(canvas, bitmap, frameWidth, box_xyxy) {
  const [x1, y1, x2, y2] = box_xyxy.map((coordinate) => (coordinate * bitmap.width) / frameWidth);
  const side = 1.3 * Math.max(x2 - x1, y2 - y1, 8);
  canvas.width = canvas.height = CROP_SIDE_PX;
  const context = Object.assign(canvas.getContext("2d"), { imageSmoothingQuality: "high" });
  context.drawImage(
    bitmap,
    (x1 + x2 - side) / 2,
    (y1 + y2 - side) / 2,
    side,
    side,
    0,
    0,
    CROP_SIDE_PX,
    CROP_SIDE_PX,
  );
}
