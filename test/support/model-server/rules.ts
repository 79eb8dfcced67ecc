import { spawnSync } from "node:child_process";
import { createHash } from "node:crypto";

export class Rejection extends Error {
  status = 400;
}

export function demand(condition, message, status = 400) {
  if (!condition) throw Object.assign(new Rejection(message), { status });
}

export function demandKnownFields(body, known) {
  for (const field of Object.keys(body)) demand(known.split(" ").includes(field), `${field}: unknown field`);
}

/** OpenAI compiles each `pattern`, and each name under `patternProperties`, with Python's `re`. */
export function demandPythonPatterns(tools) {
  const patterns = patternsIn(tools);
  if (patterns.length === 0) return;
  const compile = "import json, re, sys; [re.compile(pattern) for pattern in json.load(sys.stdin)]";
  const { status, stderr } = spawnSync("python3", ["-c", compile], {
    input: JSON.stringify(patterns),
    encoding: "utf8",
  });
  demand(status === 0, `Invalid schema for function: a pattern is not a 'regex': ${stderr?.trim().split("\n").at(-1)}`);
}

export function patternsIn(value) {
  if (typeof value !== "object" || value === null) return [];
  const own = typeof value.pattern === "string" ? [value.pattern] : [];
  return [...own, ...Object.keys(value.patternProperties ?? {}), ...Object.values(value).flatMap(patternsIn)];
}

export function digest(...values) {
  return createHash("sha256").update(JSON.stringify(values)).digest("base64");
}

/** Every key and string in a JSON value. */
export function strings(value) {
  if (typeof value === "string") return [value];
  return typeof value === "object" && value !== null ? Object.entries(value).flat().flatMap(strings) : [];
}

/** A text as two deltas. The cut may fall inside a surrogate pair. */
export function halves(text) {
  const middle = Math.ceil(text.length / 2);
  return [text.slice(0, middle), text.slice(middle)].filter(Boolean);
}

/** Checks that calls are well formed, and that each has exactly one result before the conversation goes on. */
export class CallLedger {
  #seen = new Set();
  #open = new Set();

  call({ id, name, input }) {
    demand(/^[\w-]{1,40}$/.test(id), `bad tool call id ${id}`);
    demand(!this.#seen.has(id), `tool call id ${id} is not unique`);
    demand(/^[\w-]{1,64}$/.test(name), `bad tool name ${name}`);
    demand(typeof input === "object" && input !== null && !Array.isArray(input), "arguments must be an object");
    demand(
      strings(input).every((text) => text.isWellFormed()),
      "lone surrogate in arguments",
    );
    this.#seen.add(id);
    this.#open.add(id);
  }

  result(id) {
    demand(this.#open.delete(id), `tool result ${id} has no call`);
  }

  demandAllAnswered() {
    demand(this.#open.size === 0, `tool calls without a result: ${[...this.#open].join(", ")}`);
  }
}
