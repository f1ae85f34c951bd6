// Asks the real router where a message would go, and says so in words.

import { useLayoutEffect, useState } from "preact/hooks";
import { send } from "../lib/api.js";
import { duration, exchangeName, plural } from "../lib/format.js";
import { html } from "../lib/html.js";
import { readPairs, writePairs } from "../lib/pairs.js";
import { QueueLink } from "../parts/links.js";

const TYPING_PAUSE_MS = 150;
const NAMED_QUEUES = 12;

/** `{trace, error}` for the exchange, key and headers in `query`. A new `version` asks again. */
export function useTrace(vhost, { exchange, key = "", headers = "" }, version) {
  const [state, setState] = useState({});
  useLayoutEffect(() => {
    if (!exchange) return setState({});
    let isWanted = true;
    const ask = async () =>
      send("POST", ["exchanges", vhost, exchange, "explain"], {
        routing_key: key,
        headers: readPairs(headers),
      });
    const keep = (next) => isWanted && setState(next);
    const timer = setTimeout(
      () =>
        ask().then(
          (trace) => keep({ trace }),
          (error) => keep({ error }),
        ),
      TYPING_PAUSE_MS,
    );
    return () => {
      isWanted = false;
      clearTimeout(timer);
    };
  }, [vhost, exchange, key, headers, version]);
  return state;
}

function Miss({ step }) {
  const where = html`<b class="name">${exchangeName(step.exchange)}</b>`;
  if (!step.nearest.length) {
    return html`<p>${step.exchange ? html`Exchange ${where} has no bindings.` : "No queue has that name."}</p>`;
  }
  const near = (binding) => html`<li class="name">
    <code>${writePairs(binding.arguments, " ") || binding.routing_key || "(empty key)"}</code> to ${binding.destination}: ${binding.why}
  </li>`;
  return html`<p>Nothing matches at ${where}. The nearest bindings:</p><ul>${step.nearest.map(near)}</ul>`;
}

export function Verdict({ vhost, trace }) {
  if (!trace.routed) {
    return html`<div class="verdict missed" role="status">
      <strong>It reaches no queue.</strong>
      ${trace.steps.filter((step) => !step.matched.length).map((step) => html`<${Miss} step=${step} />`)}
    </div>`;
  }
  const { queues, delay_ms: delayMs } = trace;
  const names = queues
    .slice(0, NAMED_QUEUES)
    .map((name, index) => html`${index > 0 && ", "}<${QueueLink} vhost=${vhost} name=${name} />`);
  const isCaught = (step) =>
    trace.steps.some((next) => next.from === step.exchange && next.via !== "binding");
  return html`<div class="verdict" role="status">
    <p>
      <strong>It reaches ${plural(queues.length, "queue")}${delayMs > 0 && ` after ${duration(delayMs)}`}: </strong>
      ${names}${queues.length > NAMED_QUEUES && ", …"}
    </p>
    ${trace.steps.filter(isCaught).map((step) => html`<${Miss} step=${step} />`)}
  </div>`;
}
