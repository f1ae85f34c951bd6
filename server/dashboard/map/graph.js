// Turns the API's map, and the path of a traced message, into the boxes and arrows to draw.

import { writePairs } from "../lib/pairs.js";
import { delayLevel } from "./levels.js";

// These belong to one client, or are reached through their own exchange. An arrow to each from the
// default exchange would be true, and only be in the way.
const NOT_SENT_TO_BY_NAME = /^celeryev\.|\.pidbox$|^amq\.gen-/;

class Graph {
  nodes = new Map();
  edges = new Map();

  /** The box for a queue or an exchange, made if need be. Celery's delay levels share one. */
  node(kind, name) {
    const { prefix } = delayLevel(name) ?? {};
    const made = prefix === undefined ? { kind, name } : { kind: "levels", name: prefix, levels: new Map(), litLevels: new Set() };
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
    else if (row.kind === "queue") node.levels.set(delayLevel(row.name).level, row);
  }
  const bound = new Set();
  for (const row of edges) {
    const [from, to] = [graph.node(row.source_type, row.source), graph.node(row.destination_type, row.destination)];
    const edge = graph.edge(row.kind, from, to);
    if (row.kind !== "binding") continue;
    bound.add(to);
    if (from.kind !== "levels") Object.assign(edge, { labels: row.bindings.map(bindingLabel), count: row.count });
  }
  const byName = graph.nodes.get("exchange ");
  for (const node of byName ? [...graph.nodes.values()] : []) {
    const isCelerys = NOT_SENT_TO_BY_NAME.test(node.name);
    if (node.kind === "queue" && !node.missing && !bound.has(node) && !isCelerys) graph.edge("default", byName, node);
  }
}

function light(graph, kind, name) {
  const node = Object.assign(graph.node(kind, name), { lit: true });
  if (node.kind === "levels" && kind === "queue") node.litLevels.add(delayLevel(name).level);
  return node;
}

const MAX_LIT_PER_STEP = 40;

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
      if (step.exchange && node.kind !== "levels") edge.matched = bindingLabel(binding);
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
