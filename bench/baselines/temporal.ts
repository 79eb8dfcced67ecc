import { randomUUID } from "node:crypto";
import { setTimeout } from "node:timers/promises";
import { fileURLToPath } from "node:url";
import { Client } from "@temporalio/client";
import { DefaultLogger, NativeConnection, Runtime, Worker } from "@temporalio/worker";
import { ensureStack } from "../../client/stack/index.ts";
import { readSettings } from "../../store/settings/settings.ts";
import { ratePerSecond } from "../measure.ts";
import type { emptyActivities } from "./empty-workflow.ts";

Runtime.install({ logger: new DefaultLogger("ERROR") });

interface EmptyActivities {
  /** In one workflow, one after another. */
  msEach(count: number): Promise<number>;
  /** In that many workflows at once, from when all are under way. */
  perSecond(workflows: number, windowMs: number): Promise<number>;
}

/** Gives `use` a way to time empty activities, on a plain worker of the same Temporal server. */
export async function withEmptyActivities<Result>(
  env: NodeJS.ProcessEnv,
  use: (empty: EmptyActivities) => Promise<Result>,
): Promise<Result> {
  const { address } = (await ensureStack(readSettings(env))).temporal;
  const connection = await NativeConnection.connect({ address });
  const taskQueue = "empty";
  const workflowsPath = fileURLToPath(new URL("empty-workflow.js", import.meta.url));
  let done = 0;
  const nothing = () => {
    done++;
    return Promise.resolve();
  };
  const worker = await Worker.create({
    connection,
    taskQueue,
    workflowsPath,
    activities: { nothing },
  });
  const { workflow } = new Client({ connection });
  const start = (count: number) =>
    workflow.start<typeof emptyActivities>("emptyActivities", { taskQueue, workflowId: randomUUID(), args: [count] });
  const empty: EmptyActivities = {
    msEach: async (count) => (await start(count)).result(),
    async perSecond(workflows, windowMs) {
      const underWay = done + 4 * workflows;
      const handles = await Promise.all(Array.from({ length: workflows }, () => start(1_000_000)));
      for (let seen = done; seen < underWay; seen = done) await setTimeout(100);
      const rate = await ratePerSecond(windowMs, () => done);
      await Promise.all(handles.map((handle) => handle.cancel()));
      await Promise.allSettled(handles.map((handle) => handle.result()));
      return rate;
    },
  };
  return worker.runUntil(() => use(empty)).finally(() => connection.close());
}
