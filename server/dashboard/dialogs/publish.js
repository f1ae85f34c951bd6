// Publishing a test message.

import { exchangePart, send } from "../lib/api.js";
import { exchangeName, plural } from "../lib/format.js";
import { html } from "../lib/html.js";
import { readPairs } from "../lib/pairs.js";
import { Dialog } from "../parts/dialog.js";
import { Check, Field, Lines, Pairs } from "../parts/fields.js";

const NAMED_QUEUES = 5;

function reach(queues) {
  if (!queues.length) return "As things stand it reaches no queue.";
  const names = queues.length > NAMED_QUEUES ? plural(queues.length, "queue") : queues.join(", ");
  return `It is a real message, which the consumers of ${names} will get.`;
}

/** `headers` is text for `readPairs`, and `queues` are those that it is known to reach. */
export function Publish({ vhost, exchange, routingKey, headers, queues }) {
  async function run(values) {
    const properties = {
      headers: readPairs(values.headers),
      content_type: values.type || undefined,
      delivery_mode: "persistent" in values ? 2 : 1,
    };
    const message = {
      routing_key: routingKey,
      properties,
      payload: values.body,
      payload_encoding: "string",
    };
    const { routed } = await send(
      "POST",
      ["exchanges", vhost, exchangePart(exchange), "publish"],
      message,
    );
    return routed ? "Published, and routed." : "Published, but it reached no queue.";
  }
  return html`<${Dialog} title="Publish a test message" verb="Publish message" run=${run}>
    <p class="name">To exchange ${exchangeName(exchange)} with the key “${routingKey}”. ${queues && reach(queues)}</p>
    <${Lines} label="Body" name="body" rows="5" />
    <${Pairs} label="Headers" name="headers" rows="2" value=${headers} />
    <${Field} label="Content type" name="type" placeholder="application/json" />
    <${Check} label="Persistent" name="persistent" checked />
  <//>`;
}
