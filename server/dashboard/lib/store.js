// A value that any component can follow.

import { useLayoutEffect, useState } from "preact/hooks";

export class Store {
  #listeners = new Set();

  constructor(value) {
    this.value = value;
  }

  set(value) {
    if (value === this.value) return;
    this.value = value;
    for (const listener of [...this.#listeners]) listener();
  }

  /** Returns the function that stops listening. */
  listen(listener) {
    this.#listeners.add(listener);
    return () => this.#listeners.delete(listener);
  }
}

export function useStore(store) {
  const [, redraw] = useState();
  useLayoutEffect(() => store.listen(() => redraw({})), [store]);
  return store.value;
}
