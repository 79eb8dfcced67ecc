import { fileURLToPath } from "node:url";
import { UsageError } from "../../core/errors.ts";
import { nameTask } from "../../store/programs.ts";
import { readSettings } from "../../store/settings/settings.ts";
import { readWorkerSettings } from "../../store/settings/worker.ts";
import type { ClientContext } from "../context.ts";
import { checkExternalServers } from "../stack/external.ts";
import { ensureStack } from "../stack/index.ts";
import { loadCodeFile } from "../tasks/code-file.ts";
import { loadTask } from "../tasks/load.ts";
import { prepareTask } from "../tasks/prepare.ts";

export interface ServeOptions {
  /** Code files whose tasks can then be started by name. */
  tasks?: string[];
  onProgress?: (message: string) => void;
}

/**
 * Makes this process a worker, of the outside servers if both are named and else of the local stack. It has no child
 * in between, so a signal to this process is one to the worker. The process exits when the worker has drained.
 */
export async function serve({ tasks = [], onProgress = () => {} }: ServeOptions = {}): Promise<never> {
  readWorkerSettings(process.env);
  const { databaseUrl, temporal } = readSettings(process.env);
  const env = databaseUrl && temporal ? { ...process.env, DROVER_LOCAL_WORKER: "false" } : process.env;
  const settings = readSettings(env);
  if (settings.hasExternalWorkers) {
    await checkExternalServers(settings);
    if (!env.DROVER_BLOBS)
      onProgress("DROVER_BLOBS is not set, so only those who share this DROVER_HOME see its large files.");
  }
  const stack = await ensureStack(settings, { onProgress });
  for (const file of tasks) {
    const names = await registerApart(file, env);
    onProgress(`Registered from ${file}: ${names.join(", ") || "no task"}`);
  }
  const worker = await import("../../worker.ts");
  // Beside others, a worker with no sandbox would take their runs only to pause them.
  return worker.serve(
    { ...settings, databaseUrl: stack.databaseUrl, temporal: stack.temporal },
    { needsSandbox: true },
  );
}

export type Registered = { names: string[] } | { problem: string };

/** Loading a file runs its top level, which must not happen in the process that is to be the worker. */
async function registerApart(file: string, env: NodeJS.ProcessEnv): Promise<string[]> {
  const { execaNode } = await import("execa");
  const main = fileURLToPath(new URL("register-main.js", import.meta.url));
  // Standard output is for the worker's log.
  const { ipcOutput } = await execaNode(main, [file], { env, stdio: ["ignore", 2, 2], reject: false });
  const result = ipcOutput.at(-1) as Registered | undefined;
  if (result && "names" in result) return result.names;
  throw new UsageError(result?.problem ?? `${file} ended the process that was loading it.`);
}

/** A task goes by its `name`, or else by the name of its export. */
export async function registerTasks(context: ClientContext, file: string): Promise<string[]> {
  const names: string[] = [];
  for (const exported of (await loadCodeFile(file)).keys()) {
    const batch = context.store.blobs.batch();
    const task = await prepareTask(context, batch, { definition: await loadTask(`${file}#${exported}`) });
    await batch.flush();
    names.push(task.name ?? exported);
    await nameTask(context.store, task.name ?? exported, task);
  }
  return names;
}
