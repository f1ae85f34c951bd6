// Headers, arguments and definitions, typed as one KEY=VALUE to a line.

function readValue(text) {
  try {
    return JSON.parse(text);
  } catch {
    return text;
  }
}

/** A value is JSON if it can be, and otherwise text, as on the command line. */
export function readPairs(text) {
  const lines = text.split("\n").filter((line) => line.trim());
  return Object.fromEntries(
    lines.map((line) => {
      const [, key, typed] = line.match(/^\s*([^=\s][^=]*?)\s*=\s*(.*?)\s*$/s) ?? [];
      if (key === undefined) throw new Error(`“${line}” should look like KEY=VALUE.`);
      const value = readValue(typed);
      if (typeof value === "number" && Math.abs(value) > Number.MAX_SAFE_INTEGER) {
        throw new Error(
          `${typed} is too large for a browser to send exactly. Quote it to send text.`,
        );
      }
      return [key, value];
    }),
  );
}

/** Text is quoted only where it would read back as something else. */
export function writeValue(value) {
  const isPlain =
    typeof value === "string" && /^\S(.*\S)?$/.test(value) && readValue(value) === value;
  return isPlain ? value : JSON.stringify(value);
}

export function writePairs(table = {}, separator = "\n") {
  return Object.entries(table)
    .map(([key, value]) => `${key}=${writeValue(value)}`)
    .join(separator);
}
