// What needs attention, each with a link to where it can be dealt with.

import { count } from "../lib/format.js";
import { html } from "../lib/html.js";
import { link, useRoute } from "../lib/router.js";
import { useVhosts } from "../lib/vhosts.js";
import { Badge, Card } from "./layout.js";
import { queueHref } from "./links.js";

const LINKS = {
  memory_alarm: () => [
    "See connections",
    link(["connections"], { sort: "-messages_unacknowledged" }),
  ],
  disk_alarm: () => ["See queues", link(["queues"], { sort: "-messages_ready" })],
  blocked_publishers: () => ["See connections", link(["connections"], { sort: "state" })],
  no_consumer: ({ vhost, queue }) => ["Open queue", queueHref(vhost, queue)],
  falling_behind: ({ vhost, queue }) => ["Open queue", queueHref(vhost, queue)],
  held_message: ({ vhost, queue }) => [
    "See message",
    link(["queues", vhost, queue, "messages"], { state: "unacked" }),
  ],
  dropped: ({ vhost, queue, exchange }) => [
    "See messages",
    link(["dropped"], { vhost, queue, exchange: exchange === "" ? "amq.default" : exchange }),
  ],
  repeated_error: () => ["See closes", link(["connections"], { show: "closes" })],
};

function Finding({ finding }) {
  const { mixed } = useVhosts();
  const [text, href] = LINKS[finding.kind]?.(finding) ?? [];
  const here = link(useRoute().parts.slice(0, 3));
  const where = mixed && finding.vhost !== null ? `In virtual host ${finding.vhost}. ` : "";
  const more = finding.more ? ` There are ${count(finding.more)} more like this.` : "";
  return html`<li>
    <${Badge} tone=${finding.severity}>${finding.severity}<//>
    <div class="name">${finding.message}<small>${where}${finding.advice}${more}</small></div>
    ${href && href !== here && html`<a href=${href}>${text}</a>`}
  </li>`;
}

export function Attention({ findings }) {
  if (!findings.length) return html`<p class="all-clear">Nothing needs attention.</p>`;
  return html`<${Card} title="Needs attention">
    <ul class="findings">${findings.map((finding) => html`<${Finding} finding=${finding} />`)}</ul>
  <//>`;
}
