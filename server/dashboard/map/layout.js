// Places the boxes from left to right, and gives each arrow its curve.

import { graphlib, layout } from "dagre";

const SIZES = { exchange: [160, 48], queue: [190, 48], levels: [170, 76] };
const LABEL = { characterWidth: 6.7, height: 16, minWidth: 24, maxLength: 18 };

const clipped = (text) =>
  text.length > LABEL.maxLength ? `${text.slice(0, LABEL.maxLength - 1)}…` : text;

/** What an arrow says. Tracing can change it, and that must not move anything. */
export function edgeLabel(edge, matched) {
  if (edge.kind === "alternate") return "unroutable";
  const key = clipped(matched ?? edge.labels[0] ?? "");
  return edge.count > 1 ? `${key} +${edge.count - 1}` : key;
}

/** Equal for two graphs that would be laid out alike. */
export function shapeOf({ nodes, edges }) {
  return JSON.stringify([
    nodes.map(({ id }) => id).sort(),
    edges.map((edge) => edge.id + edgeLabel(edge)).sort(),
  ]);
}

/** Through the points, level at each, so that arrows leave and arrive horizontally. */
function curve([start, ...points]) {
  let last = start;
  const bends = points.map((point) => {
    const middle = (last.x + point.x) / 2;
    const bend = `C${middle},${last.y} ${middle},${point.y} ${point.x},${point.y}`;
    last = point;
    return bend;
  });
  return `M${start.x},${start.y} ${bends.join(" ")}`;
}

function route(placed, from, to) {
  const direction = Math.sign(to.x - from.x);
  if (!direction) return curve(placed.points);
  const side = (box, sign) => ({
    x: box.x + (sign * box.width) / 2,
    y: box.y + (direction < 0 ? 12 : 0),
  });
  return curve([side(from, direction), ...placed.points.slice(1, -1), side(to, -direction)]);
}

/** `{width, height, boxes, arrows}`, the last two as Maps by id. */
export function layOut({ nodes, edges }) {
  const graph = new graphlib.Graph({ multigraph: true });
  graph.setGraph({
    rankdir: "LR",
    nodesep: 14,
    edgesep: 10,
    ranksep: 36,
    marginx: 16,
    marginy: 16,
  });
  // By number: a client's names shouldn't become keys inside the library.
  const keys = new Map(nodes.map(({ id }, index) => [id, `n${index}`]));
  for (const { id, kind } of nodes)
    graph.setNode(keys.get(id), { width: SIZES[kind][0], height: SIZES[kind][1] });
  const ends = (edge, index) => ({
    v: keys.get(edge.from),
    w: keys.get(edge.to),
    name: `e${index}`,
  });
  edges.forEach((edge, index) => {
    const width = Math.max(edgeLabel(edge).length * LABEL.characterWidth, LABEL.minWidth);
    graph.setEdge(ends(edge, index), { width, height: LABEL.height, labelpos: "c" });
  });
  layout(graph);
  const box = (id) => graph.node(keys.get(id));
  const arrow = (edge, index) => {
    const placed = graph.edge(ends(edge, index));
    return [edge.id, { x: placed.x, y: placed.y, path: route(placed, box(edge.from), box(edge.to)) }];
  };
  const { width, height } = graph.graph();
  return {
    width,
    height,
    boxes: new Map(nodes.map(({ id }) => [id, box(id)])),
    arrows: new Map(edges.map(arrow)),
  };
}
