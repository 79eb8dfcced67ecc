import { join } from "node:path";
import { pino } from "pino";
import { openBackend } from "../activities/workspace/backend.ts";
import type { Mount } from "../activities/workspace/mount.ts";
import { TempFolders } from "../activities/workspace/temp-folders.ts";
import { ensureStack } from "../client/stack/index.ts";
import { importWorkspace } from "../store/import/import.ts";
import { type BackendName, readSettings } from "../store/settings/settings.ts";
import { openStore, type Store } from "../store/store.ts";
import type { Bench } from "./bench.ts";

export async function withStore<Result>(bench: Bench, use: (store: Store) => Promise<Result>): Promise<Result> {
  const settings = readSettings(bench.env);
  const store = await openStore({ ...settings, databaseUrl: (await ensureStack(settings)).databaseUrl });
  return use(store).finally(() => store.database.close());
}

/** A way to mount a folder's files on one back end, in this process, with no workflow around it. */
export async function mounterOf(
  bench: Bench,
  store: Store,
  request: { backend: BackendName; directory: string },
): Promise<() => Promise<Mount>> {
  const settings = readSettings({ ...bench.env, DROVER_WORKSPACE_BACKEND: request.backend });
  // The back end outlives the store, and would warn that it cannot trim its cache.
  const temp = new TempFolders(join(bench.root, "work"), pino({ level: "error" }));
  const backend = await openBackend({ store, settings, temp });
  const { tree, workspacePath } = await importWorkspace(store, { directory: request.directory, home: settings.home });
  const site = { workspacePath, host: { path: process.env.PATH ?? "", home: process.env.HOME ?? "" } };
  const { signal } = new AbortController();
  return () => backend.mount({ site, tree, nearby: () => Promise.resolve([]), tmpDirectory: temp.make(), signal });
}

export async function runTrue({ sandbox }: Mount): Promise<void> {
  if ((await sandbox.run({ argv: ["bash", "-c", "true"] })).exitCode !== 0)
    throw new Error("`true` failed in the sandbox.");
}

/** From nothing to the first command's result. */
export async function timeFork(mount: () => Promise<Mount>): Promise<number> {
  const began = performance.now();
  const fork = await mount();
  await runTrue(fork);
  const elapsedMs = performance.now() - began;
  await fork.close();
  return elapsedMs;
}
