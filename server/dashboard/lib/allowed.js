// The user's permissions on a name, so that a button can say beforehand why it won't work.

import { exchangePart } from "./api.js";
import { useLive } from "./live.js";

const EVERY_MS = 15_000;

/** Gives a function from a permission to the reason for refusing it, or false. */
export function useRefusals(vhost, name) {
  const { data } = useLive(["allowed", vhost, exchangePart(name)], {}, EVERY_MS);
  return (permission) =>
    data?.[permission] === false && `You have no ${permission} permission on it`;
}
