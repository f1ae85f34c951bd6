// Links to the broker's objects, by name.

import { exchangePart } from "../lib/api.js";
import { exchangeName } from "../lib/format.js";
import { html } from "../lib/html.js";
import { link } from "../lib/router.js";

export const queueHref = (vhost, name) => link(["queues", vhost, name]);
export const exchangeHref = (vhost, name) => link(["map"], { vhost, exchange: exchangePart(name) });
export const connectionHref = (name) => link(["connections", name]);

export function QueueLink({ vhost, name }) {
  return html`<a class="name" href=${queueHref(vhost, name)}>${name}</a>`;
}

export function ExchangeLink({ vhost, name }) {
  return html`<a class="name" href=${exchangeHref(vhost, name)}>${exchangeName(name)}</a>`;
}

export function ConnectionLink({ name, children }) {
  return html`<a class="name" href=${connectionHref(name)}>${children ?? name.split(" -> ")[0]}</a>`;
}
