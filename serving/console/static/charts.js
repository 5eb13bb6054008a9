// The Pareto chart, the control chart and the chart of a score by version.

import { createBar, createElement, createSvgElement, setChildren } from "./dom.js";
import { formatCount, formatPercent, formatTime } from "./format.js";

const MAX_PARETO_ROWS = 5;

/** `counts` is a list of [name, count]. The smallest classes are merged into a last row. */
export function createParetoChart(counts) {
  const sumCounts = (rows) => rows.reduce((sum, [, count]) => sum + count, 0);
  const rows = counts.toSorted((a, b) => b[1] - a[1]);
  if (rows.length > MAX_PARETO_ROWS) {
    const others = rows.splice(MAX_PARETO_ROWS - 1);
    rows.push([`${others.length} others`, sumCounts(others)]);
  }
  const maxCount = Math.max(...rows.map(([, count]) => count));
  const items = rows.map(([name, count], index) =>
    createElement(
      "li",
      {},
      createElement("span.label", { title: name }, name),
      createBar(count / maxCount),
      createElement("strong", {}, formatCount(count)),
      createElement("small", {}, formatPercent(sumCounts(rows.slice(0, index + 1)) / sumCounts(rows), 0)),
    ),
  );
  return createElement("ol.pareto", {}, items);
}

export function createControlChart({ mean, minutes, points }) {
  const widthMs = minutes * 60_000;
  const typicalLimit = points.map(({ upperLimit }) => upperLimit).sort((a, b) => a - b)[points.length >> 1];
  const axes = {
    xRange: [points[0].time - widthMs / 2, points.at(-1).time + widthMs / 2],
    // Not the largest limit, which belongs to the smallest subgroup.
    maxY: Math.max(1.1 * typicalLimit, ...points.map(({ rate }) => rate)),
    xTicks: points.map(({ time }) => [time, formatTime(time, false)]),
  };
  return createPlot("Control chart of the reject rate", axes, (toX, toY) => {
    const traceLimit = (field) =>
      points.flatMap((point) =>
        [-0.5, 0.5].map((side) => [toX(point.time + side * widthMs), toY(point[field])]),
      );
    return [
      createSvgElement("polygon", {
        class: "band",
        points: [...traceLimit("upperLimit"), ...traceLimit("lowerLimit").reverse()],
      }),
      createSvgElement("polyline", { class: "limit", points: traceLimit("upperLimit") }),
      createSvgElement("polyline", {
        class: "mean",
        points: axes.xRange.map((time) => [toX(time), toY(mean)]),
      }),
      createSvgElement("polyline", {
        class: "series",
        points: points.map(({ time, rate }) => [toX(time), toY(rate)]),
      }),
      points.map(({ time, rate, inspectedCount, isOutOfControl }) => {
        const title = `${formatTime(time, false)}: ${formatPercent(rate)} of ${formatCount(inspectedCount)}`;
        return createMarker(toX(time), toY(rate), isOutOfControl ? "outlier" : "point", title);
      }),
    ];
  });
}

/** `points` is a list of {version, value, interval, wasChampion}, oldest first. */
export function createScoreChart(name, points) {
  const axes = {
    xRange: [-0.5, points.length - 0.5],
    minY: Math.min(...points.map(({ value, interval }) => interval?.[0] ?? value)),
    maxY: Math.max(...points.map(({ value, interval }) => interval?.[1] ?? value)),
    xTicks: points.map(({ version }, index) => [index, `v${version}`]),
  };
  return createPlot(`${name} by version`, axes, (toX, toY) => [
    createSvgElement("polyline", {
      class: "series",
      points: points.flatMap(({ value, wasChampion }, index) =>
        wasChampion ? [toX(index), toY(value)] : [],
      ),
    }),
    points.map(({ version, value, interval, wasChampion }, index) => [
      interval &&
        createSvgElement("polyline", {
          class: "interval",
          points: interval.map((y) => [toX(index), toY(y)]),
        }),
      createMarker(
        toX(index),
        toY(value),
        wasChampion ? "point" : "point hollow",
        `Version ${version}: ${formatPercent(value)}`,
      ),
    ]),
  ]);
}

function createMarker(x, y, className, title) {
  const [tag, shape] = className === "outlier" ? ["path", { d: "M0 -10L10 7H-10z" }] : ["circle", { r: 4.5 }];
  const attributes = { class: className, transform: `translate(${x} ${y})`, ...shape };
  return createSvgElement(tag, attributes, createSvgElement("title", {}, title));
}

/** Return 2 to 6 round fractions from 0 to 1 that span `min` to `max`. */
function computePercentTicks(min, max) {
  const stepsPerUnit = [200, 100, 50, 20, 10, 5].find(
    (steps) => Math.ceil(max * steps) - Math.floor(min * steps) <= 5,
  );
  const first = Math.min(Math.floor(min * stepsPerUnit), stepsPerUnit - 1);
  const length = Math.max(2, Math.ceil(max * stepsPerUnit) - first + 1);
  return Array.from({ length }, (_, index) => (first + index) / stepsPerUnit);
}

/** An SVG plot with a percentage axis. It is drawn in pixels, and again on each resize, so its text is never scaled. */
function createPlot(label, { xRange: [minX, maxX], minY = 0, maxY, xTicks }, drawMarks) {
  const svg = createSvgElement("svg", { role: "img", "aria-label": label });
  const container = createElement("div.plot", {}, svg);
  const yTicks = computePercentTicks(minY, Math.min(1, maxY));
  const digits = yTicks[1] - yTicks[0] < 0.009 ? 1 : 0;
  const observer = new ResizeObserver(
    ([
      {
        contentRect: { width, height },
      },
    ]) => {
      if (!container.isConnected) return observer.disconnect();
      const em = parseFloat(getComputedStyle(container).fontSize);
      const [left, right, top, bottom] = [3.2 * em, width - em, 0.8 * em, height - 1.7 * em];
      const toX = (x) => left + ((right - left) * (x - minX)) / (maxX - minX);
      const toY = (y) => bottom - (bottom - top) * Math.min(1, (y - yTicks[0]) / (yTicks.at(-1) - yTicks[0]));
      const gridLines = yTicks.map((tick) => {
        const y = toY(tick);
        return [
          createSvgElement("polyline", { class: "grid", points: [left, y, right, y] }),
          createSvgElement("text", { class: "y", x: left - em / 2, y }, formatPercent(tick, digits)),
        ];
      });
      let nextFreeX = -Infinity;
      const xLabels = xTicks.map(([value, text]) => {
        if (toX(value) < nextFreeX) return null;
        nextFreeX = toX(value) + (0.7 * text.length + 1) * em;
        return createSvgElement("text", { class: "x", x: toX(value), y: height - 0.3 * em }, text);
      });
      setChildren(svg, gridLines, xLabels, drawMarks(toX, toY));
    },
  );
  observer.observe(container);
  return container;
}
