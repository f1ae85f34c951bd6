// Indents JSON without reading its numbers, which would round a 64-bit id.

const TOKEN = /"(?:[^"\\]|\\.)*"|\{\s*\}|\[\s*\]|[{}[\],:]|[^\s"{}[\],:]+/gs;
const MAX_INDENT = 40;

/** Text that isn't JSON comes back as it is. */
export function indented(text) {
  try {
    JSON.parse(text);
  } catch {
    return text;
  }
  let depth = 0;
  const newLine = (step) => `\n${"  ".repeat(Math.min((depth += step), MAX_INDENT))}`;
  const spaced = (token) => {
    if (token === "{" || token === "[") return token + newLine(1);
    if (token === "}" || token === "]") return newLine(-1) + token;
    return token === "," ? token + newLine(0) : token === ":" ? ": " : token;
  };
  return text.match(TOKEN).map(spaced).join("");
}
