/**
 * Serializes a value without lone surrogates, which the providers' JSON parsers reject, and without NUL, which
 * gateways that log to Postgres do. `JSON.stringify` writes both as escapes, and never escapes a proper pair.
 */
export function sendableJson(value: unknown): string {
  return JSON.stringify(value).replace(/\\(?:\\|u0000|ud[89a-f][0-9a-f]{2})/g, (escape) => {
    if (escape === "\\\\") return escape;
    return escape === "\\u0000" ? "\u2400" : "\ufffd";
  });
}
