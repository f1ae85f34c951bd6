// Consumers, with their prefetch and what they hold.

import { count } from "../lib/format.js";
import { html } from "../lib/html.js";
import { hasTag, session } from "../lib/session.js";
import { Badge } from "./layout.js";
import { ConnectionLink, QueueLink } from "./links.js";
import { Table } from "./table.js";

const MAX_ROWS = 500;

export const prefetch = (limit) => (limit ? count(limit) : "no limit");

function Client({ channel }) {
  if (!channel?.connection_name) return "another user’s";
  const isOpenToUs = hasTag("monitoring") || channel.user === session.value.user?.name;
  return html`
    ${isOpenToUs ? html`<${ConnectionLink} name=${channel.connection_name} />` : channel.peer_host}
    <small class="name">${channel.user}, channel ${channel.number}</small>`;
}

function State({ consumer }) {
  const { prefetch_count: limit, messages_unacknowledged: held } = consumer;
  if (consumer.activity_status === "waiting")
    return html`<${Badge} title="Another is the single active consumer">standby<//>`;
  if (limit && held >= limit)
    return html`<${Badge} tone="warning" title="It gets no more until it acks">full<//>`;
  return html`<${Badge} tone="good">${consumer.ack_required ? "active" : "no-ack"}<//>`;
}

/** `byQueue` is for one connection's consumers, where it is the queue that tells them apart. */
export function ConsumerTable({ consumers, byQueue, empty }) {
  const columns = [
    byQueue
      ? { title: "Queue", cell: ({ queue }) => html`<${QueueLink} ...${queue} />` }
      : { title: "Client", cell: (row) => html`<${Client} channel=${row.channel_details} />` },
    byQueue && { title: "Channel", minor: true, cell: (row) => row.channel_details.number },
    { title: "Tag", minor: true, cell: (row) => html`<code>${row.consumer_tag}</code>` },
    { title: "State", minor: true, cell: (row) => html`<${State} consumer=${row} />` },
    { title: "Prefetch", number: true, cell: (row) => prefetch(row.prefetch_count) },
    { title: "Unacked", number: true, cell: (row) => count(row.messages_unacknowledged) },
  ];
  return html`
    <${Table} columns=${columns} rows=${consumers.slice(0, MAX_ROWS)} empty=${empty} />
    ${consumers.length > MAX_ROWS && html`<p class="pager">And ${count(consumers.length - MAX_ROWS)} more</p>`}`;
}
