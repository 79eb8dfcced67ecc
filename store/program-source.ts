import { createRequire, SourceMap, type SourceMapPayload } from "node:module";
import { dirname, resolve } from "node:path";
import { evaluateProgram, PROGRAM_URL } from "../core/task/authoring.ts";
import type { ExportedTask } from "../core/task/definition.ts";

/** A task's file as one script, and the path that it came from. */
export interface ProgramSource {
  source: string;
  path: string;
}

export function evaluateInNode({ source, path }: ProgramSource): Map<string, ExportedTask> {
  return evaluateProgram(source, { require: createRequire(path) });
}

const MAP_COMMENT = "//# sourceMappingURL=data:application/json;base64,";
/** What `new Function` puts before the script. */
const HEADER_LINES = 2;
const POSITION = new RegExp(`${PROGRAM_URL}:(\\d+):(\\d+)`, "g");

/** Makes a stack's frames point at the owner's files. A script that 0.1.0 stored has no map, and stays as it is. */
export function withOwnPositions(stack: string, { source, path }: ProgramSource): string {
  const at = source.lastIndexOf(`\n${MAP_COMMENT}`);
  if (at < 0) return stack;
  const json = Buffer.from(source.slice(at + 1 + MAP_COMMENT.length), "base64").toString();
  const map = new SourceMap(JSON.parse(json) as SourceMapPayload);
  return stack.replace(POSITION, (position, line: string, column: string) => {
    const entry = map.findEntry(Number(line) - 1 - HEADER_LINES, Number(column) - 1);
    if (!("originalSource" in entry) || !entry.originalSource) return position;
    const file = resolve(dirname(path), decodeURIComponent(entry.originalSource));
    return `${file}:${entry.originalLine + 1}:${entry.originalColumn + 1}`;
  });
}
