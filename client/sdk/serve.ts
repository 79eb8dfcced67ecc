import { readSettings } from "../../store/settings/settings.ts";
import { readWorkerSettings } from "../../store/settings/worker.ts";
import { ClientContext } from "../context.ts";
import { checkBucket, checkExternalPostgres, checkExternalTemporal } from "../stack/external.ts";
import { ensureStack } from "../stack/index.ts";
import { registerTasks } from "../tasks/register.ts";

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
  const { databaseUrl, temporal, bucket } = readSettings(process.env);
  const env = databaseUrl && temporal ? { ...process.env, DROVER_LOCAL_WORKER: "false" } : process.env;
  if (databaseUrl && temporal) {
    await Promise.all([
      checkExternalPostgres(databaseUrl),
      checkExternalTemporal(temporal),
      bucket && checkBucket(bucket),
    ]);
    if (!env.DROVER_BLOBS)
      onProgress("DROVER_BLOBS is not set, so only those who share this DROVER_HOME see its large files.");
  }
  const settings = readSettings(env);
  const stack = await ensureStack(settings, { onProgress });
  for (const file of tasks) {
    const context = await ClientContext.open({ env });
    const names = await registerTasks(context, file).finally(() => context.close());
    onProgress(`Registered from ${file}: ${names.join(", ") || "no task"}`);
  }
  const worker = await import("../../worker.ts");
  // Beside others, a worker with no sandbox would take their runs only to pause them.
  return worker.serve(
    { ...settings, databaseUrl: stack.databaseUrl, temporal: stack.temporal },
    { needsSandbox: true },
  );
}
