// Turns the API's map, and the path of a traced message, into the boxes and arrows to draw.

import { delayChain, delayLevel } from "../lib/celery.js";
import { writePairs } from "../lib/pairs.js";

const MAX_LIT_PER_STEP = 40;

class Graph {
  nodes = new Map();
  edges = new Map();

  /** The box for a queue or an exchange, made if need be. Celery's delay levels share one. */
  node(kind, name) {
    const prefix = delayChain(name);
    const made =
      prefix === undefined
        ? { kind, name }
        : { kind: "levels", name: prefix, levels: new Map(), litLevels: new Set() };
    const id = `${made.kind} ${made.name}`;
    if (!this.nodes.has(id)) this.nodes.set(id, { id, ...made });
    return this.nodes.get(id);
  }

  /** The arrow between two boxes, made if need be. Those inside the delay levels aren't kept. */
  edge(kind, from, to) {
    const id = JSON.stringify([kind, from.id, to.id]);
    const edge = this.edges.get(id) ?? { id, kind, from: from.id, to: to.id, labels: [], count: 0 };
    if (from !== to || from.kind !== "levels") this.edges.set(id, edge);
    return edge;
  }
}

const bindingLabel = (binding) => writePairs(binding.arguments, " ") || binding.routing_key;

function addTopology(graph, { nodes, edges }) {
  for (const row of nodes) {
    const node = graph.node(row.kind, row.name);
    if (node.kind !== "levels") Object.assign(node, row);
    else if (row.kind === "queue") node.levels.set(delayLevel(row.name)?.level, row);
  }
  const bound = new Set();
  for (const row of edges) {
    const [from, to] = [
      graph.node(row.source_type, row.source),
      graph.node(row.destination_type, row.destination),
    ];
    const edge = graph.edge(row.kind, from, to);
    if (row.kind !== "binding") continue;
    // Celery binds a direct queue by its own name, and then sends through the default exchange.
    const isByName = from.type === "direct" && row.bindings[0].routing_key === to.name;
    if (!isByName) bound.add(to);
    if (from.type !== "fanout")
      Object.assign(edge, { labels: row.bindings.map(bindingLabel), count: row.count });
  }
  // The default exchange reaches every queue. Drawing that helps only for those that rely on it.
  const byName = graph.nodes.get("exchange ");
  for (const node of byName ? [...graph.nodes.values()] : []) {
    if (node.kind === "queue" && !node.missing && !bound.has(node))
      graph.edge("default", byName, node);
  }
}

function light(graph, kind, name) {
  const node = Object.assign(graph.node(kind, name), { lit: true });
  if (node.kind === "levels" && kind === "queue") node.litLevels.add(delayLevel(name)?.level);
  return node;
}

function addTrace(graph, trace) {
  for (const step of trace.steps) {
    const node = light(graph, "exchange", step.exchange);
    node.type ??= step.type;
    node.deadEnd = !trace.routed && !step.matched.length;
    if (step.from !== null && step.via !== "binding") {
      graph.edge("alternate", graph.node("exchange", step.from), node).lit = true;
    }
    for (const binding of step.matched.slice(0, MAX_LIT_PER_STEP)) {
      const to = light(graph, binding.destination_type, binding.destination);
      const edge = graph.edge(step.exchange ? "binding" : "default", node, to);
      if (edge.count > 0) edge.matched = bindingLabel(binding);
      edge.lit = true;
    }
  }
}

export function buildGraph(topology, trace) {
  const graph = new Graph();
  addTopology(graph, topology);
  if (trace) addTrace(graph, trace);
  return { nodes: [...graph.nodes.values()], edges: [...graph.edges.values()] };
}
