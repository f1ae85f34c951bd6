// Draws the graph: arrows in SVG, under boxes that are ordinary links.

import { useLayoutEffect, useMemo, useRef, useState } from "preact/hooks";
import { exchangePart } from "../lib/api.js";
import { LEVELS } from "../lib/celery.js";
import { count, duration, exchangeName, plural, rate, short } from "../lib/format.js";
import { classes, html } from "../lib/html.js";
import { amended, link } from "../lib/router.js";
import { queueHref } from "../parts/links.js";
import { edgeLabel, layOut, shapeOf } from "./layout.js";

const SMALLEST_FIT = 0.7; // Any smaller can't be read, so the map scrolls instead.
const MARGIN = 8;
const ZOOM = { step: 1.25, least: 0.3, most: 1.6 };

function Rate({ node: { rate_in: arriving, rate_out: leaving } }) {
  const title = `In ${rate(arriving)}, out ${rate(leaving)}`;
  return arriving + leaving > 0 && html`<b class="rate" title=${title}>${rate(arriving)}</b>`;
}

function Levels({ node }) {
  const rows = [...node.levels.values()];
  const cell = (level) => {
    const waiting = node.levels.get(level)?.messages ?? 0;
    const title = `Level ${level} holds for ${duration(2 ** level * 1000)}: ${count(waiting)} waiting`;
    return html`<i class=${classes("", { filled: waiting > 0, lit: node.litLevels.has(level) })} title=${title} />`;
  };
  return html`
    <strong>${node.name}Celery delays</strong>
    <span class="cells">${Array.from({ length: LEVELS }, (_, index) => cell(LEVELS - 1 - index))}</span>
    <small>${plural(rows.length, "level")} · ${count(rows.reduce((sum, row) => sum + (row.messages ?? 0), 0))} waiting</small>`;
}

function describe(node, vhost) {
  const { kind, name } = node;
  if (kind === "levels")
    return { href: link(["delayed"], { vhost }), content: html`<${Levels} node=${node} />` };
  const title = kind === "queue" ? name : exchangeName(name);
  const held =
    node.messages === undefined
      ? "queue"
      : `${short(node.messages)} queued · ${plural(node.consumers, "consumer")}`;
  const detail = node.missing
    ? `no such ${kind}`
    : kind === "queue"
      ? held
      : name
        ? (node.type ?? "exchange")
        : "by queue name";
  const href =
    kind === "queue" ? queueHref(vhost, name) : amended({ exchange: exchangePart(name) });
  const content = html`<strong>${title}</strong><${Rate} node=${node} /><small>${detail}</small>`;
  return { href: node.missing ? undefined : href, title: `${kind} ${title}`, content };
}

function Box({ node, at, vhost }) {
  const { href, title, content } = describe(node, vhost);
  const { lit, missing, deadEnd } = node;
  const style = {
    left: `${at.x - at.width / 2}px`,
    top: `${at.y - at.height / 2}px`,
    width: `${at.width}px`,
    height: `${at.height}px`,
  };
  return html`<a class=${classes(`box ${node.kind}`, { lit, faulty: missing || deadEnd })}
    href=${href} title=${title} style=${style}>${content}</a>`;
}

function Arrows({ edges, placed }) {
  const state = (edge) => classes(`arrow ${edge.kind}`, { lit: edge.lit });
  return html`<svg width=${placed.width} height=${placed.height} aria-hidden="true">
    <marker id="head" viewBox="0 0 8 8" refX="8" refY="4" markerWidth="8" markerHeight="8" markerUnits="userSpaceOnUse" orient="auto">
      <path d="M0,0 8,4 0,8z" />
    </marker>
    ${edges.map((edge) => html`<path class=${state(edge)} d=${placed.arrows.get(edge.id).path} marker-end="url(#head)" />`)}
    ${edges.map((edge) => {
      const { x, y } = placed.arrows.get(edge.id);
      return html`<text class=${state(edge)} x=${x} y=${y}><title>${edge.labels.join("\n")}</title>${edgeLabel(edge, edge.matched)}</text>`;
    })}
  </svg>`;
}

/** Brings the lit path into the frame, as far as it fits. With none, the topmost exchange. */
function scrollToPath(frame) {
  const find = (kind) => [...frame.querySelectorAll(kind)].map((box) => box.getBoundingClientRect());
  const [lit, exchanges] = [find(".box.lit"), find(".box.exchange")];
  const boxes = lit.length ? lit : exchanges.sort((one, other) => one.top - other.top).slice(0, 1);
  if (!boxes.length) return;
  const outer = frame.getBoundingClientRect();
  const shift = (start, end) => {
    const toStart = Math.min(...boxes.map((box) => box[start])) - outer[start] - MARGIN;
    const toEnd = Math.max(...boxes.map((box) => box[end])) - outer[end] + MARGIN;
    const isInSight = toStart >= 0 && toEnd <= 0;
    return isInSight ? 0 : Math.min(toStart, (toStart + toEnd) / 2);
  };
  frame.scrollBy(shift("left", "right"), shift("top", "bottom"));
}

export function Drawing({ graph, vhost }) {
  const placed = useMemo(() => layOut(graph), [shapeOf(graph)]);
  const view = useRef();
  const [viewWidth, setViewWidth] = useState(Infinity);
  const [chosenZoom, setZoom] = useState(null);
  useLayoutEffect(() => {
    const observer = new ResizeObserver(() => setViewWidth(view.current.offsetWidth - 2 * MARGIN));
    observer.observe(view.current);
    return () => observer.disconnect();
  }, []);
  const lit = graph.nodes.filter((node) => node.lit).map(({ id }) => id);
  useLayoutEffect(() => {
    scrollToPath(view.current);
  }, [lit.join("\n"), viewWidth]);

  const zoom = chosenZoom ?? Math.min(Math.max(viewWidth / placed.width, SMALLEST_FIT), 1);
  const zoomBy = (factor) => () =>
    setZoom(Math.min(Math.max(zoom * factor, ZOOM.least), ZOOM.most));
  const size = { width: `${placed.width}px`, height: `${placed.height}px`, zoom };
  return html`
    <div class="map" ref=${view} tabindex="0" role="group" aria-label="Map">
      <div class=${classes("sheet", { tracing: lit.length > 0 })} style=${size}>
        <${Arrows} edges=${graph.edges} placed=${placed} />
        ${graph.nodes.map((node) => html`<${Box} key=${node.id} node=${node} at=${placed.boxes.get(node.id)} vhost=${vhost} />`)}
      </div>
    </div>
    <footer class="map-key">
      <span><i class="exchange" />Exchange</span>
      <span><i class="queue" />Queue</span>
      <span><hr />Binding</span>
      <span><hr class="dead-letter" />Dead letters, or unroutable</span>
      <div class="actions">
        <button aria-label="Zoom out" onClick=${zoomBy(1 / ZOOM.step)}>−</button>
        <button onClick=${() => setZoom(Math.min(viewWidth / placed.width, 1))}>Fit</button>
        <button aria-label="Zoom in" onClick=${zoomBy(ZOOM.step)}>+</button>
      </div>
    </footer>`;
}
