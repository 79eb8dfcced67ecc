import { copyFileSync, mkdirSync } from "node:fs";
import { join } from "node:path";
import { execa } from "execa";
import { readSettings } from "../../store/settings/settings.ts";
import { CHECKOUT } from "../bench.ts";

/** Other people's tools are installed in the cache when they are measured, and are no dependency of Drover's. */
const PACKAGES = {
  "sandbox-runtime.mjs": ["@anthropic-ai/sandbox-runtime"],
  "langgraph.mjs": ["@langchain/core", "@langchain/langgraph", "@langchain/langgraph-checkpoint-postgres"],
};

/** Returns a sampler that runs the script, which prints a time in milliseconds. */
export async function baselineScript(name: keyof typeof PACKAGES, args: string[]): Promise<() => Promise<number>> {
  const cwd = join(readSettings(process.env).cacheDirectory, "bench");
  mkdirSync(cwd, { recursive: true });
  await execa("npm", ["install", "--prefix", cwd, "--ignore-scripts", "--prefer-offline", ...PACKAGES[name]], { cwd });
  copyFileSync(join(CHECKOUT, "bench/baselines", name), join(cwd, name));
  return async () => Number((await execa(process.execPath, [name, ...args], { cwd })).stdout);
}
