import { readSync, statSync, truncateSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import { stripVTControlCharacters } from "node:util";
import { withFile } from "../files.ts";
import { layout } from "./home.ts";
import type { PartName } from "./state.ts";

const MAX_LOG_BYTES = 10 * 1024 * 1024;

export function logPath(home: string, name: PartName | "supervisor"): string {
  return join(layout(home).logs, `${name}.log`);
}

export function logSize(path: string): number {
  return statSync(path, { throwIfNoEntry: false })?.size ?? 0;
}

/** Processes append to their logs directly, and so go on without the supervisor. Hence a copy and not a rename. */
export function trimLog(path: string): void {
  if (logSize(path) <= MAX_LOG_BYTES) return;
  const newest = tail(path, 0, MAX_LOG_BYTES);
  truncateSync(path);
  writeFileSync(`${path}.1`, newest, { mode: 0o600 });
}

/** The end of what was written since the log had `offset` bytes. */
export function readLogSince(path: string, offset: number): string {
  return tail(path, offset, 64 * 1024).toString();
}

function tail(path: string, offset: number, maxBytes: number): Buffer {
  const size = logSize(path);
  const start = Math.max(offset > size ? 0 : offset, size - maxBytes);
  const buffer = Buffer.alloc(size - start);
  if (buffer.length === 0) return buffer;
  const length = withFile(path, "r", (file) => readSync(file, buffer, { position: start }));
  return buffer.subarray(0, length);
}

/** The few lines of a program's output that best say why it failed, indented and safe for a terminal. */
export function excerpt(output: string): string {
  const lines = stripVTControlCharacters(output)
    .split("\n")
    .map((line) => line.replace(/\p{Cc}/gu, " ").trim())
    .filter((line) => line && !line.startsWith("at "));
  const first = lines.findIndex((line) => /(error|fatal|panic)( \[\w+\])?:/i.test(line));
  const chosen = first === -1 ? lines.slice(-5) : lines.slice(first, first + 5);
  return chosen.map((line) => `\n  ${line.slice(0, 400)}`).join("");
}
