// Shift boundaries, and the p-chart of a shift's reject rate.

export const DEFAULT_SHIFT_STARTS = "06:00, 14:00, 22:00";
export const SHIFT_STARTS_PATTERN = String.raw`(\s*([01]?\d|2[0-3]):[0-5]\d\s*(,|$))+`;

const BUCKET_MINUTES = [1, 2, 5, 10, 15, 30, 60];
const MAX_BUCKETS = 36;
// That of 3σ. The normal approximation itself gives frequent false alarms where few rejects are expected.
const TAIL_PROBABILITY = 0.00135;

/** Return the {start, end} of the shift that contains `now`. `shiftStarts` lists local times, as "06:00, 18:00". */
export function findShift(shiftStarts, now) {
  const times = [...shiftStarts.matchAll(/(\d+):(\d+)/g)];
  const boundaries = [-1, 0, 1]
    .flatMap((dayOffset) =>
      times.map(
        ([, hour, minute]) =>
          new Date(now.getFullYear(), now.getMonth(), now.getDate() + dayOffset, hour, minute),
      ),
    )
    .sort((a, b) => a - b);
  return { start: boundaries.findLast((time) => time <= now), end: boundaries.find((time) => time > now) };
}

/** Invalid frames are in neither count: they say nothing about the part. */
export function countRejects({ pass, review, fail }) {
  return { rejectCount: review + fail, inspectedCount: pass + review + fail };
}

/** Merge one-minute `buckets` into at most about MAX_BUCKETS subgroups, each with its control limits. */
export function computeControlChart(buckets) {
  const samples = buckets
    .map((bucket) => ({ time: Date.parse(bucket.start), ...countRejects(bucket) }))
    .filter(({ inspectedCount }) => inspectedCount > 0);
  if (!samples.length) return { points: [] };
  const spanMinutes = (samples.at(-1).time - samples[0].time) / 60_000;
  const minutes =
    BUCKET_MINUTES.find((minutes) => spanMinutes / minutes < MAX_BUCKETS) ?? BUCKET_MINUTES.at(-1);
  const sumField = (items, field) => items.reduce((sum, item) => sum + item[field], 0);
  const mean = sumField(samples, "rejectCount") / sumField(samples, "inspectedCount");
  const subgroups = Map.groupBy(samples, ({ time }) => time - (time % (minutes * 60_000)));
  const points = [...subgroups].map(([time, subgroup]) => {
    const inspectedCount = sumField(subgroup, "inspectedCount");
    const rate = sumField(subgroup, "rejectCount") / inspectedCount;
    const [lowerLimit, upperLimit] = computeBinomialLimits(inspectedCount, mean).map(
      (count) => count / inspectedCount,
    );
    return {
      time,
      rate,
      inspectedCount,
      lowerLimit,
      upperLimit,
      isOutOfControl: rate > upperLimit || rate < lowerLimit,
    };
  });
  // A subgroup that has just begun is mostly noise, and would set the scale of the whole chart.
  const [previous, newest] = points.slice(-2);
  if (newest && !newest.isOutOfControl && newest.inspectedCount < previous.inspectedCount / 3) points.pop();
  return { mean, minutes, points };
}

/** Return the TAIL_PROBABILITY and 1 − TAIL_PROBABILITY quantiles of a binomial distribution. */
function computeBinomialLimits(trialCount, probability) {
  const mean = trialCount * probability;
  if (probability === 0 || probability === 1) return [mean, mean];
  // Outside this range the probabilities are negligible. Inside it, each follows from the previous one.
  const halfWidth = 6 * Math.sqrt(mean * (1 - probability)) + 6;
  const [first, last] = [
    Math.max(0, Math.floor(mean - halfWidth)),
    Math.min(trialCount, Math.ceil(mean + halfWidth)),
  ];
  const cumulativeWeights = [];
  for (let count = first, weight = 1, total = 0; count <= last; count++) {
    cumulativeWeights.push((total += weight));
    weight *= ((trialCount - count) / (count + 1)) * (probability / (1 - probability));
  }
  const findQuantile = (level) =>
    first + cumulativeWeights.findIndex((weight) => weight >= level * cumulativeWeights.at(-1));
  return [findQuantile(TAIL_PROBABILITY), findQuantile(1 - TAIL_PROBABILITY)];
}
