// Celery's native delays: 28 exchanges and 28 queues in a chain, where level N holds for 2^N seconds.

export const LEVELS = 28;

/** `{prefix, level, delayMs}` for the name of a level, and otherwise null. */
export function delayLevel(name) {
  const [, prefix, digits] = name.match(/^(.*)celery_delayed_(\d{1,2})$/s) ?? [];
  const level = Number(digits);
  return level < LEVELS ? { prefix, level, delayMs: 2 ** level * 1000 } : null;
}
