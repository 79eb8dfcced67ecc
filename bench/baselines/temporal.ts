import { randomUUID } from "node:crypto";
import { fileURLToPath } from "node:url";
import { Client } from "@temporalio/client";
import { DefaultLogger, NativeConnection, Runtime, Worker } from "@temporalio/worker";
import { ensureStack } from "../../client/stack/index.ts";
import { readSettings } from "../../store/settings.ts";
import type { emptyActivities } from "./empty-workflow.ts";

/** Gives `use` a way to time empty activities, on a plain worker of the same Temporal server. */
export async function withEmptyActivities<Result>(
  env: NodeJS.ProcessEnv,
  use: (sample: (count: number) => Promise<number>) => Promise<Result>,
): Promise<Result> {
  Runtime.install({ logger: new DefaultLogger("ERROR") });
  const { address } = (await ensureStack(readSettings(env))).temporal;
  const connection = await NativeConnection.connect({ address });
  const taskQueue = "empty";
  const workflowsPath = fileURLToPath(new URL("empty-workflow.js", import.meta.url));
  const worker = await Worker.create({
    connection,
    taskQueue,
    workflowsPath,
    activities: { nothing: () => Promise.resolve() },
  });
  const { workflow } = new Client({ connection });
  const sample = (count: number) =>
    workflow.execute<typeof emptyActivities>("emptyActivities", { taskQueue, workflowId: randomUUID(), args: [count] });
  return worker.runUntil(() => use(sample)).finally(() => connection.close());
}
