// The view's address, kept after the `#` so that it is the same under any path prefix.

import { queryString } from "./api.js";
import { Store, useStore } from "./store.js";

function read() {
  const [, path, query] = location.hash.match(/^#?\/?([^?]*)\??(.*)$/s);
  try {
    const parts = path ? path.split("/").map(decodeURIComponent) : [];
    return { parts, query: Object.fromEntries(new URLSearchParams(query)) };
  } catch {
    return { parts: [path], query: {} }; // A broken escape names no page.
  }
}

const route = new Store(read());
addEventListener("hashchange", () => route.set(read()));

export const useRoute = () => useStore(route);

/** A link to a view. It keeps the choice of virtual host, unless `query` makes another. */
export function link(parts, query) {
  const values = { vhost: route.value.query.vhost, ...query };
  return `#/${parts.map(encodeURIComponent).join("/")}${queryString(values)}`;
}

/** A link to this view, with some of its query changed. */
export function amended(changes) {
  return link(route.value.parts, { ...route.value.query, ...changes });
}

export function go(href) {
  location.hash = href;
  route.set(read()); // At once, so that the page that is left asks nothing more.
}

/** Changes the query without adding a step to the browser's history. */
export function amend(changes) {
  history.replaceState(null, "", amended(changes));
  route.set(read());
}
