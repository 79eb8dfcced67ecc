#!/usr/bin/env node
import { readFileSync } from "node:fs";
import { BUNDLE, CODE_CACHE, loadBundle } from "./bundle.ts";

const words = process.argv.slice(2);
// These load large packages that the bundle lacks, and must share classes such as zod's and Temporal's with them.
const needsModules = words.some((word) => ["worker", "mcp", "replay"].includes(word));
const { runCommand } = needsModules
  ? await import("./program.ts")
  : loadBundle(readFileSync(BUNDLE, "utf8"), readFileSync(CODE_CACHE));
await runCommand(words);
