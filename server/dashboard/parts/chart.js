// A live line chart, with a legend that shows the latest values or those under the pointer.

import { useLayoutEffect, useRef, useState } from "preact/hooks";
import uPlot from "uplot";
import { moment, NONE, short } from "../lib/format.js";
import { html } from "../lib/html.js";
import { useStore } from "../lib/store.js";
import { theme } from "../lib/theme.js";

const SHORTEST_SPAN_S = 60;
const WHOLE_STEPS = [0, 1, 2, 3, 4, 5, 6, 7, 8, 9].flatMap((power) =>
  [1, 2, 5].map((n) => n * 10 ** power),
);

const colour = (name) => getComputedStyle(document.documentElement).getPropertyValue(`--${name}`);

function clockTicks(_plot, ticks, _axis, _space, stepS) {
  const parts = {
    hour: "2-digit",
    minute: "2-digit",
    hourCycle: "h23",
    second: stepS < 60 ? "2-digit" : undefined,
  };
  return ticks.map((time) => new Date(time * 1000).toLocaleTimeString([], parts));
}

function options(lines, onPoint) {
  const axis = {
    stroke: colour("faint"),
    font: "11px system-ui, sans-serif",
    ticks: { show: false },
  };
  return {
    width: 0,
    height: 0,
    padding: [8, 20, 0, 0],
    legend: { show: false },
    cursor: { y: false, drag: { x: false } },
    hooks: { setCursor: [(plot) => onPoint(plot.cursor.idx)] },
    scales: {
      x: { range: (_plot, first, last) => [Math.min(first, last - SHORTEST_SPAN_S), last] },
      y: { range: (_plot, _least, most) => [0, Math.max(most * 1.1, 2)] },
    },
    axes: [
      { ...axis, size: 28, gap: 9, space: 64, grid: { show: false }, values: clockTicks },
      {
        ...axis,
        size: 46,
        incrs: WHOLE_STEPS,
        grid: { stroke: colour("line"), width: 1 },
        values: (_plot, ticks) => ticks.map(short),
      },
    ],
    series: [
      {},
      ...lines.map((line, index) => ({
        stroke: colour(line.colour),
        fill: index === 0 ? `${colour(line.colour)}1a` : undefined,
        dash: line.dashed ? [5, 4] : undefined,
        width: 1.75,
        points: { show: false },
      })),
    ],
  };
}

/** `data` is the times in seconds, then the values of each of `lines`, which must not change. */
export function Chart({ label, lines, data, format }) {
  const [holder, plot] = [useRef(), useRef()];
  const [pointed, setPointed] = useState(null);
  useLayoutEffect(() => {
    plot.current = new uPlot(options(lines, setPointed), data, holder.current);
    const observer = new ResizeObserver(
      ([
        {
          contentRect: { width, height },
        },
      ]) => plot.current.setSize({ width, height }),
    );
    observer.observe(holder.current);
    return () => {
      observer.disconnect();
      plot.current.destroy();
    };
  }, [useStore(theme)]);
  useLayoutEffect(() => plot.current.setData(data), [data]);

  const [times, ...values] = data;
  const isPointing = pointed !== null && pointed < times.length;
  const at = isPointing ? pointed : times.length - 1;
  return html`
    <div class="legend">
      ${lines.map(
        (line, index) => html`<span>
        <i style=${{ background: `var(--${line.colour})` }} />${line.label}
        <b>${values[index][at] == null ? NONE : format(values[index][at])}</b>
      </span>`,
      )}
      ${isPointing && html`<span>at ${moment(times[at] * 1000)}</span>`}
    </div>
    <div class="chart" ref=${holder} role="img" aria-label=${label} data-points=${times.length} />`;
}
