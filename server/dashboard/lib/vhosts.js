// The virtual hosts that the user may see, and which of them a page is about.

import { createContext } from "preact";
import { useContext } from "preact/hooks";
import { useRoute } from "./router.js";

export const VhostNames = createContext([]);

/** `chosen` is undefined for all of them, and `one` is for a page that needs a single one. */
export function useVhosts() {
  const names = useContext(VhostNames);
  const chosen = useRoute().query.vhost;
  const one = chosen ?? (names.includes("/") ? "/" : names[0]);
  return { names, chosen, one, mixed: chosen === undefined && names.length > 1 };
}
