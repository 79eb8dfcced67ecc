import { existsSync, readdirSync, statSync } from "node:fs";
import { join } from "node:path";
import { fileURLToPath } from "node:url";
import { z } from "zod";
import { RefusedError } from "../../core/errors.ts";
import { readJson } from "../files.ts";
import { layout } from "./home.ts";

/** An installed Drover, and the Node to run it with. */
const buildSchema = z.object({ id: z.string(), node: z.string(), dist: z.string() });
export type Build = z.infer<typeof buildSchema>;

/** Background processes always run compiled code, also when this module is loaded from source. */
const DIST = fileURLToPath(new URL(import.meta.url.endsWith(".ts") ? "../../dist/" : "../..", import.meta.url));

export function currentBuild(): Build {
  if (!existsSync(join(DIST, "worker.js"))) throw new RefusedError(`${DIST} holds no build. Run \`npm run build\`.`);
  // Every build rewrites the top-level files. Change times, because npm gives all files one modification time.
  const changedMs = readdirSync(DIST).map((name) => statSync(join(DIST, name), { throwIfNoEntry: false })?.ctimeMs);
  return { id: `${DIST}@${Math.max(...changedMs.map((ms) => ms ?? 0))}`, node: process.execPath, dist: DIST };
}

/** The build that a command last asked the home's stack to run. `drover down` withdraws the request. */
export function wantedBuild(home: string): Build | undefined {
  return readJson(layout(home).wantedBuild, buildSchema);
}
