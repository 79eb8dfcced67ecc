import { readFileSync } from "node:fs";
import { join } from "node:path";
import { scratch } from "./shared-stack.ts";

const IMPORTS = `import { spawn } from "node:child_process"; import * as fs from "node:fs";
import { defineTask, defineTool, EffectError, z } from "drover/workflow";
const tool = (name, tier, run, more = {}) => defineTool({
  name, tier, run, description: "", input: z.looseObject({}), ...(tier === "compensable" && { compensate() {} }), ...more });
const outcome = (call) => call.then((value) => value, (error) => error.reason + ": " + error.message);
const wait = (ms) => new Promise((resolve) => setTimeout(resolve, ms));
`;

/** A code file with short ways to define a tool, and to get a call's value or its failure as text. */
export function taskFile(source: string, others: Record<string, string> = {}) {
  return join(scratch({ ...others, "tasks.ts": IMPORTS + source }), "tasks.ts");
}

/** Where this text first stands in a file, as a stack trace would say it but for the column. */
export function placeOf(file: string, text: string) {
  const lines = readFileSync(file, "utf8").split("\n");
  return `${file}:${lines.findIndex((line) => line.includes(text)) + 1}:`;
}
