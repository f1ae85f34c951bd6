// What Celery's own queues and exchanges are for, known by their names.

/** Its native delays are a chain of exchanges and queues, where level N holds for 2^N seconds. */
export const LEVELS = 28;

/** `{prefix, level, delayMs}` for the name of a level, and otherwise null. */
export function delayLevel(name) {
  const [, prefix, digits] = name.match(/^(.*)celery_delayed_(\d{1,2})$/s) ?? [];
  const level = Number(digits);
  return level < LEVELS ? { prefix, level, delayMs: 2 ** level * 1000 } : null;
}

/** The prefix of the chain that a name belongs to, counting the exchange at its end. */
export function delayChain(name) {
  return delayLevel(name)?.prefix ?? name.match(/^(.*)celery_delayed_delivery$/s)?.[1];
}

/** Events and control messages, which go unread or unrouted all day by design. */
export const isChatter = (name) => /^celeryev(\.|$)|\.pidbox$/.test(name);
