// Messages that the broker let go of, by source, with replay.

import { exchangePart, send } from "../lib/api.js";
import { isChatter } from "../lib/celery.js";
import { count, exchangeName, moment, plural } from "../lib/format.js";
import { html } from "../lib/html.js";
import { useLive, useSnapshot } from "../lib/live.js";
import { writePairs } from "../lib/pairs.js";
import { link, useRoute } from "../lib/router.js";
import { useVhosts } from "../lib/vhosts.js";
import { Dialog, Opens } from "../parts/dialog.js";
import { Field } from "../parts/fields.js";
import { Badge, Card, Heading } from "../parts/layout.js";
import { ExchangeLink, QueueLink } from "../parts/links.js";
import { Message, PAGE_OF_MESSAGES } from "../parts/message.js";
import { Empty, Loaded } from "../parts/states.js";
import { PAGE_SIZE, pageNumber, Pager, Table } from "../parts/table.js";

const SOURCES_EVERY_MS = 2000;
const BODY_BYTES_SHOWN = 10_000;

const isRoutine = ({ queue, exchange }) => isChatter(queue ?? exchange);

function Replay({ vhost, entries }) {
  const messages = plural(entries.length, "message");
  async function run({ destination }) {
    const body = { ids: entries.map(({ id }) => id), destination: destination || undefined };
    const { replayed, failed } = await send("POST", ["dropped", vhost, "replay"], body);
    if (!failed.length) return `Replayed ${plural(replayed, "message")}.`;
    throw new Error(
      `Replayed ${count(replayed)}, and ${count(failed.length)} failed: ${failed[0].reason}`,
    );
  }
  return html`<${Dialog} title="Replay ${messages}?" verb="Replay ${messages}" run=${run}>
    <p>An unroutable message goes through its exchange again, and any other goes back to its queue. Consumers will get them.</p>
    <${Field} label="Send to this queue instead" name="destination" placeholder="Where each was going" />
  <//>`;
}

function Entry({ vhost, entry }) {
  const { message, exchange, routing_key: key } = entry;
  const trace = {
    vhost,
    exchange: exchangePart(exchange),
    key,
    headers: message.celery ? null : writePairs(message.properties.headers),
  };
  const status = html`<${Badge} tone="warning">${entry.reason}<//> ${moment(entry.time)}`;
  const facts = [
    [
      "Dropped by",
      entry.queue !== null && html`<${QueueLink} vhost=${vhost} name=${entry.queue} />`,
    ],
  ];
  return html`<${Message} message=${message} status=${status} facts=${facts.filter(([, value]) => value)}>
    <${Opens} dialog=${html`<${Replay} vhost=${vhost} entries=${[entry]} />`}
      refusal=${!entry.replayable && "Its body wasn’t kept"}>Replay<//>
    ${entry.queue === null && html`<a class="button" href=${link(["map"], trace)}>Why did nothing match?</a>`}
  <//>`;
}

function Entries({ vhost, query }) {
  const { reason, queue, exchange, key } = query;
  const snapshot = useSnapshot(["dropped", vhost], {
    reason,
    queue,
    exchange,
    routing_key: key,
    truncate: BODY_BYTES_SHOWN,
  });
  const about = [reason, queue, exchange, key].filter(Boolean).join(" · ");
  const entries = snapshot.data?.filter((entry) => about || !isRoutine(entry)) ?? [];
  const replayable = entries.filter((entry) => entry.replayable);
  const tools = html`
    ${about && html`<a class="button name" title="Show every source" href=${link(["dropped"])}>${about} ×</a>`}
    <button onClick=${snapshot.refresh}>Refresh</button>
    <${Opens} dialog=${html`<${Replay} vhost=${vhost} entries=${replayable} />`}
      refusal=${!replayable.length && "There is nothing to replay"}>Replay all ${count(replayable.length)}<//>`;
  const end = pageNumber(query) * PAGE_OF_MESSAGES;
  return html`<${Card} title="Messages" tools=${tools}>
    <${Loaded} live=${snapshot}>
      ${() => html`
        ${entries.slice(end - PAGE_OF_MESSAGES, end).map((entry) => html`<${Entry} key=${entry.id} vhost=${vhost} entry=${entry} />`)}
        ${!entries.length && html`<${Empty} title="None here">Choose a source above, or Refresh: this list holds still while you read.<//>`}
        <${Pager} size=${PAGE_OF_MESSAGES} total=${entries.length} />`}
    <//>
  <//>`;
}

/** One row for each reason and place, in an order that doesn't jump about. */
function byPlace(sources) {
  const groups = Map.groupBy(sources, (row) =>
    JSON.stringify([isRoutine(row), row.queue ?? row.exchange, row.reason]),
  );
  const sum = (rows, field) => rows.reduce((total, row) => total + row[field], 0);
  return [...groups.keys()].sort().map((place) => {
    const rows = groups.get(place);
    const keys = [...new Set(rows.map((row) => row.routing_key))].sort();
    return { ...rows[0], place, keys, count: sum(rows, "count"), kept: sum(rows, "kept") };
  });
}

function Sources({ vhost, sources }) {
  const filter = ({ reason, queue, exchange }) =>
    queue === null ? { reason, exchange: exchangePart(exchange) } : { reason, queue };
  const place = ({ queue, exchange }) =>
    queue === null
      ? html`exchange <${ExchangeLink} vhost=${vhost} name=${exchange} />`
      : html`queue <${QueueLink} vhost=${vhost} name=${queue} />`;
  const reason = (row) =>
    isRoutine(row)
      ? html`<${Badge}>${row.reason}<//><small>normal for Celery</small>`
      : html`<${Badge} tone="warning">${row.reason}<//>`;
  const keys = ({ keys: [first, ...rest] }) =>
    html`<code>${first}</code>${rest.length > 0 && html`<small>and ${count(rest.length)} more</small>`}`;
  const columns = [
    { title: "Reason", cell: reason },
    { title: "Dropped by", cell: place },
    { title: "Routing key", minor: true, cell: keys },
    { title: "Last", minor: true, cell: ({ time }) => moment(time) },
    { title: "Dropped", minor: true, number: true, cell: (row) => count(row.count) },
    {
      title: "Kept",
      number: true,
      cell: (row) =>
        html`<a href=${link(["dropped"], filter(row))} title="From ${row.queue ?? exchangeName(row.exchange)}">Show ${count(row.kept)}</a>`,
    },
  ];
  return html`<${Card} title="Sources">
    <${Table} columns=${columns} rows=${byPlace(sources).slice(0, PAGE_SIZE)} keyOf=${(row) => row.place} />
  <//>`;
}

export function Dropped() {
  const vhost = useVhosts().one;
  const { query } = useRoute();
  const live = useLive(["dropped", vhost, "sources"], {}, SOURCES_EVERY_MS);
  const empty = html`<${Card}><${Empty} title="Nothing has been dropped">
    A message that is unroutable, expires, overflows or is rejected, and has nowhere to go, is kept
    here for you to read and replay.
  <//><//>`;
  return html`
    <${Heading} title="Dropped messages" note="The latest from each source, until the broker restarts." />
    <${Loaded} live=${live}>
      ${(sources) => (sources.length ? html`<${Sources} vhost=${vhost} sources=${sources} /><${Entries} vhost=${vhost} query=${query} />` : empty)}
    <//>`;
}
