// The routing map, and the form that traces a message across it.

import { DeleteExchange, NewExchange } from "../dialogs/declare.js";
import { Publish } from "../dialogs/publish.js";
import { useRefusals } from "../lib/allowed.js";
import { exchangePart } from "../lib/api.js";
import { exchangeName, plural } from "../lib/format.js";
import { html } from "../lib/html.js";
import { useLive } from "../lib/live.js";
import { amend, useRoute } from "../lib/router.js";
import { useVhosts } from "../lib/vhosts.js";
import { Drawing } from "../map/drawing.js";
import { buildGraph } from "../map/graph.js";
import { useTrace, Verdict } from "../map/trace.js";
import { Opens } from "../parts/dialog.js";
import { Choice, Field, Lines } from "../parts/fields.js";
import { Card, Heading } from "../parts/layout.js";
import { Empty, Loaded } from "../parts/states.js";
import { Search } from "../parts/table.js";

const EXCHANGES_EVERY_MS = 10_000;

function Tracer({ vhost, query, trace, error }) {
  const { exchange = "", key = "", headers = "" } = query;
  const listed =
    useLive(["exchanges", vhost], { columns: "name,type" }, EXCHANGES_EVERY_MS).data ?? [];
  const options = [
    ["", "Choose…"],
    ...listed.map(({ name, type }) => [exchangePart(name), `${exchangeName(name)} · ${type}`]),
  ];
  const name = exchange === exchangePart("") ? "" : exchange;
  const refusals = useRefusals(vhost, name);
  const keep = ({ target }) => amend({ [target.name]: target.value });
  const publish = html`<${Publish} vhost=${vhost} exchange=${name} routingKey=${key} headers=${headers} queues=${trace?.queues} />`;
  const tools =
    exchange &&
    html`
    <${Opens} dialog=${publish} refusal=${refusals("write")}>Publish a test<//>
    ${
      !exchange.startsWith("amq.") &&
      html`<${Opens} kind="risky" refusal=${refusals("configure")}
      dialog=${html`<${DeleteExchange} vhost=${vhost} name=${name} />`}>Delete exchange<//>`
    }`;
  return html`<${Card} title="Where would a message go?" tools=${tools}>
    <div class="padded">
      <div class="tracer">
        <${Choice} label="Exchange" name="exchange" value=${exchange} options=${options} onChange=${keep} />
        <${Field} label="Routing key" name="key" text=${key} onInput=${keep} placeholder="order.eu.paid" />
        <${Lines} label="Headers" name="headers" text=${headers} onInput=${keep} placeholder="KEY=VALUE, one to a line"
          rows=${headers.split("\n").length} />
      </div>
      ${error && html`<p class="problem name" role="alert">${error.status === 404 ? "There is no such exchange." : error.message}</p>`}
      ${trace && html`<${Verdict} vhost=${vhost} trace=${trace} />`}
      ${!exchange && key && html`<p class="faint">Choose an exchange, here or on the map. Nothing is published.</p>`}
    </div>
  <//>`;
}

function Omitted({ omitted }) {
  const parts = [
    ["queues", "queue"],
    ["exchanges", "exchange"],
    ["edges", "arrow"],
  ]
    .filter(([field]) => omitted[field] > 0)
    .map(([field, noun]) => plural(omitted[field], noun));
  return (
    parts.length > 0 &&
    html`<p class="omitted">Not drawn: ${parts.join(", ")}. Search for a name to see it with its neighbours.</p>`
  );
}

export function RoutingMap() {
  const vhost = useVhosts().one;
  const { query } = useRoute();
  const live = useLive(["map", vhost], { name: query.q });
  const { trace, error } = useTrace(vhost, query, JSON.stringify(live.data?.edges));
  function draw(topology) {
    const graph = buildGraph(topology, trace);
    if (!graph.nodes.length)
      return html`<${Empty} title="Nothing has that in its name">Try a shorter part of it.<//>`;
    if (graph.nodes.length === 1 && !query.q && !trace) {
      return html`<${Empty} title="Nothing to route to yet">Once a client declares a queue or an exchange, it is drawn here.<//>`;
    }
    return html`<${Omitted} omitted=${topology.omitted} /><${Drawing} graph=${graph} vhost=${vhost} />`;
  }
  return html`
    <${Heading} title="Routing map">
      <${Search} label="Find by name" />
      <${Opens} dialog=${html`<${NewExchange} vhost=${vhost} />`}>New exchange<//>
    <//>
    <${Tracer} vhost=${vhost} query=${query} trace=${trace} error=${error} />
    <${Card}><${Loaded} live=${live}>${draw}<//><//>`;
}
