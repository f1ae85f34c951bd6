// The two charts of a queue, a virtual host or the broker: depth and rates.

import { useMemo, useState } from "preact/hooks";
import { count, rate } from "../lib/format.js";
import { html } from "../lib/html.js";
import { useLive } from "../lib/live.js";
import { amended, useRoute } from "../lib/router.js";
import { Chart } from "./chart.js";
import { Card, Tabs } from "./layout.js";
import { Loaded } from "./states.js";

const SAMPLE_EVERY_S = 5; // As the broker takes them.
const MAX_POINTS = 240;
const RANGES = [
  ["60", "1 min"],
  ["600", "10 min"],
  ["3600", "1 hour"],
];

const DEPTHS = [
  { field: "messages_ready", label: "Ready", colour: "amber" },
  { field: "messages_unacknowledged", label: "Unacked", colour: "violet" },
];
const RATES = [
  { field: "publish", label: "Published", colour: "blue" },
  { field: "deliver_get", label: "Delivered", colour: "green" },
  { field: "ack", label: "Acked", colour: "violet", dashed: true },
  { field: "redeliver", label: "Redelivered", colour: "red" },
];

const oldestFirst = (figures, field) => figures?.[`${field}_details`]?.samples?.toReversed() ?? [];

/** Samples, then the present as one more point. */
function chartData(past, present, nowS) {
  const samples = oldestFirst(past, DEPTHS[0].field);
  const sampled = samples.map(({ timestamp }) => timestamp / 1000);
  const times = [...sampled, Math.max(nowS, (sampled.at(-1) ?? 0) + 1)];
  const depths = DEPTHS.map(({ field }) => [
    ...oldestFirst(past, field).map(({ sample }) => sample),
    present[field],
  ]);
  const rates = RATES.map(({ field }) => {
    const totals = oldestFirst(past.message_stats, field);
    const between = (_, at) =>
      at
        ? Math.max((totals[at]?.sample ?? 0) - (totals[at - 1]?.sample ?? 0), 0) /
          (sampled[at] - sampled[at - 1])
        : null;
    return [...sampled.map(between), present.message_stats?.[`${field}_details`]?.rate ?? 0];
  });
  return { depths: [times, ...depths], rates: [times, ...rates] };
}

function Charts({ past, present, stepS, range }) {
  // By the broker's clock, whatever the browser's says.
  const newestS = (oldestFirst(past, DEPTHS[0].field).at(-1)?.timestamp ?? Date.now()) / 1000;
  const seenAtMs = useMemo(() => performance.now(), [newestS]);
  const { depths, rates } = useMemo(
    () =>
      chartData(
        past,
        present,
        newestS + Math.min((performance.now() - seenAtMs) / 1000, 2 * stepS),
      ),
    [past, present],
  );
  const tabs = RANGES.map(([seconds, text]) => [
    text,
    amended({ range: seconds }),
    seconds === range,
  ]);
  return html`<div class="pair">
    <${Card} title="Depth" tools=${html`<${Tabs} small label="Time range" tabs=${tabs} />`}>
      <${Chart} label="Chart of depth" lines=${DEPTHS} data=${depths} format=${count} />
    <//>
    <${Card} title="Rates">
      <${Chart} label="Chart of rates" lines=${RATES} data=${rates} format=${rate} />
    <//>
  </div>`;
}

/** `source` is `{parts, query, pick(answer)}`, and `present` is what `pick` last gave, live. */
export function History({ source, present }) {
  const asked = useRoute().query.range;
  const [range] = RANGES.find(([seconds]) => seconds === asked) ?? RANGES.at(-1);
  // A broker that has just started has less history than was asked for, and so finer steps.
  const [knownS, setKnownS] = useState(0);
  const stepS =
    SAMPLE_EVERY_S * Math.max(Math.ceil(Math.min(range, knownS) / SAMPLE_EVERY_S / MAX_POINTS), 1);
  const window = {
    lengths_age: range,
    lengths_incr: stepS,
    msg_rates_age: range,
    msg_rates_incr: stepS,
  };
  const live = useLive(source.parts, { ...source.query, ...window }, stepS * 1000);
  return html`<${Loaded} live=${live}>
    ${(answer) => {
      const past = source.pick(answer);
      const samples = oldestFirst(past, DEPTHS[0].field);
      const spanS = samples.length && (samples.at(-1).timestamp - samples[0].timestamp) / 1000;
      if (spanS > knownS) setKnownS(spanS);
      return html`<${Charts} past=${past} present=${present} stepS=${stepS} range=${range} />`;
    }}
  <//>`;
}
