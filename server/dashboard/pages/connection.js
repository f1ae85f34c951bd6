// One connection: its channels, its consumers and what the client says about itself.

import { send } from "../lib/api.js";
import { bytes, count, moment, plural, rate, rateOf } from "../lib/format.js";
import { html } from "../lib/html.js";
import { useLive } from "../lib/live.js";
import { writeValue } from "../lib/pairs.js";
import { go, link } from "../lib/router.js";
import { hasTag, session } from "../lib/session.js";
import { ConsumerTable, prefetch } from "../parts/consumers.js";
import { Dialog, Opens } from "../parts/dialog.js";
import { Card, Facts, Figure, Heading } from "../parts/layout.js";
import { Empty, Loaded } from "../parts/states.js";
import { Table } from "../parts/table.js";
import { ConnectionState, traffic } from "./connections.js";

const CONSUMERS_EVERY_MS = 2000;

function CloseConnection({ connection: { name, ...before } }) {
  const now = useLive(["connections", name]).data ?? before;
  async function run() {
    await send("DELETE", ["connections", name]);
    go(link(["connections"]));
    return "Closed the connection.";
  }
  return html`<${Dialog} title="Close this connection?" verb="Close connection" danger run=${run}>
    <p>This cancels ${plural(now.consumer_count, "consumer")} and requeues <b>${plural(now.messages_unacknowledged, "unacked message")}</b>.</p>
    <p>Its exclusive queues are deleted, with <b>${plural(now.messages_exclusive, "message")}</b>. Most clients reconnect by themselves.</p>
  <//>`;
}

function Channels({ name }) {
  const live = useLive(["connections", name, "channels"]);
  const number = (title, cell, minor) => ({ title, cell, minor, number: true });
  const columns = [
    { title: "Channel", cell: (row) => row.number },
    {
      title: "Mode",
      minor: true,
      cell: (row) => (row.confirm ? "confirms" : row.transactional ? "transactions" : "plain"),
    },
    number("Consumers", (row) => count(row.consumer_count)),
    number("Prefetch", (row) =>
      row.global_prefetch_count
        ? `${count(row.global_prefetch_count)} shared`
        : prefetch(row.prefetch_count),
    ),
    number("Unacked", (row) => count(row.messages_unacknowledged)),
    number("Unconfirmed", (row) => count(row.messages_unconfirmed), true),
    number("Published", (row) => rate(rateOf(row, "publish")), true),
    number("Delivered", (row) => rate(rateOf(row, "deliver_get")), true),
  ];
  const empty = html`<${Empty} title="No channels">The client has to open one before it can publish or consume.<//>`;
  return html`<${Card} title="Channels">
    <${Loaded} live=${live}>${(rows) => html`<${Table} columns=${columns} rows=${rows} empty=${empty} />`}<//>
  <//>`;
}

function Consumers({ connection }) {
  const live = useLive(["consumers", connection.vhost], {}, CONSUMERS_EVERY_MS);
  const isOwn = (consumer) => consumer.channel_details.connection_name === connection.name;
  const empty = html`<${Empty} title="No consumers">This client only publishes, or polls with basic.get.<//>`;
  return html`<${Card} title="Consumers">
    <${Loaded} live=${live}>${(all) => html`<${ConsumerTable} byQueue consumers=${all.filter(isOwn)} empty=${empty} />`}<//>
  <//>`;
}

function Details({ connection: it }) {
  const { capabilities: _many, ...client } = it.client_properties;
  const facts = [
    ["User", it.user],
    ["Virtual host", it.vhost],
    ["Addresses", it.name],
    ["Node", it.node],
    ["Connected", moment(it.connected_at)],
    ["Login", it.auth_mechanism],
    ["TLS", it.ssl ? `${it.ssl_protocol}, ${it.ssl_cipher}` : "no"],
    ["Certificate", it.peer_cert_subject],
    ["Heartbeat", it.timeout ? `${it.timeout} s` : "off"],
  ];
  const said = Object.entries(client).map(([name, value]) => [name, writeValue(value)]);
  return html`
    <div class="figures">
      <${Figure} label="Consumers" value=${count(it.consumer_count)} note="on ${plural(it.channels, "channel")}" />
      <${Figure} label="Unacked" value=${count(it.messages_unacknowledged)} note="held by this client" />
      <${Figure} label="Received" value=${traffic(it.recv_oct_details)} note="${bytes(it.recv_oct)} in all" />
      <${Figure} label="Sent" value=${traffic(it.send_oct_details)} note="${bytes(it.send_oct)} in all" />
    </div>
    <${Channels} name=${it.name} />
    <${Consumers} connection=${it} />
    <div class="pair">
      <${Card} title="Connection"><div class="padded"><${Facts} facts=${facts} /></div><//>
      <${Card} title="Client properties"><div class="padded"><${Facts} facts=${said} /></div><//>
    </div>`;
}

export function Connection({ rest: [name] }) {
  const live = useLive(["connections", name]);
  const it = live.data;
  const address = name.split(" -> ")[0];
  const mayClose = hasTag("administrator") || it?.user === session.value.user?.name;
  const missing = html`<${Empty} title="This connection has closed">
    <a href=${link(["connections"], { show: "closes", q: address.replace(/:\d+$/, "") })}>See why, under Recent closes</a>
  <//>`;
  return html`
    <${Heading} title=${it?.user_provided_name || address} above=${["Connections", link(["connections"])]}
      note=${it && html`<${ConnectionState} state=${it.state} />`}>
      ${
        it &&
        html`<${Opens} kind="risky" dialog=${html`<${CloseConnection} connection=${it} />`}
        refusal=${!mayClose && "Only an administrator may close another user’s connection"}>Close<//>`
      }
    <//>
    <${Loaded} live=${live} missing=${missing}>${(connection) => html`<${Details} connection=${connection} />`}<//>`;
}
