// The template tag. It builds elements and text nodes, and never parses a value as markup.

import htm from "htm";
import { h } from "preact";

export const html = htm.bind(h);

/** `classes("row", { lit: true })` is "row lit". */
export function classes(always, when) {
  return [always, ...Object.keys(when).filter((name) => when[name])].join(" ");
}
