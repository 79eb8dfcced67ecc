import { z } from "zod";
import { orUndefined } from "./errors.ts";

export const Json = z.json();
export type Json = z.infer<typeof Json>;

export const JsonObject = z.record(z.string(), Json);
export type JsonObject = z.infer<typeof JsonObject>;

/** The SHA-256 of some content, in hex: the name under which the store keeps it. */
export const Hash = z.string().regex(/^[0-9a-f]{64}$/);
export type Hash = string;

/** Undefined if the text is not JSON. */
export function parseJson(text: string): unknown {
  return orUndefined((): unknown => JSON.parse(text));
}

/** A copy of a JSON value with each of its strings changed. Keys stay as they are. */
export function mapStrings<Value>(value: Value, change: (text: string) => string): Value {
  return JSON.parse(JSON.stringify(value), (_, item: unknown) =>
    typeof item === "string" ? change(item) : item,
  ) as Value;
}

/** Whether any string in a JSON value passes the test. Keys do not count. */
export function someString(value: Json | undefined, test: (text: string) => boolean): boolean {
  if (typeof value === "string") return test(value);
  return typeof value === "object" && value !== null && Object.values(value).some((item) => someString(item, test));
}

/** A copy of a JSON value in which each list or object that was sent as text is one. */
export function withTextsParsed(value: Json): Json {
  const parsed = typeof value === "string" && /^\s*[[{]/.test(value) ? ((parseJson(value) as Json) ?? value) : value;
  if (Array.isArray(parsed)) return parsed.map(withTextsParsed);
  if (!isJsonObject(parsed)) return parsed;
  return Object.fromEntries(Object.entries(parsed).map(([name, item]) => [name, withTextsParsed(item)]));
}

/** Of a value that is known to be JSON. */
export function isJsonObject(value: unknown): value is JsonObject {
  return typeof value === "object" && value !== null && !Array.isArray(value);
}
