import { Client, Connection } from "@temporalio/client";
import { ensureStack } from "../../client/stack/index.ts";
import { readSettings } from "../../store/settings/settings.ts";
import { eventually } from "./drover.ts";
import { openSharedStore, sharedEnv } from "./shared-stack.ts";

/** The shared stack's Temporal, as its own tools see it. Call it at the top level. */
export function useTemporal() {
  let client;
  let store;
  beforeAll(async () => {
    const { address } = (await ensureStack(readSettings(sharedEnv))).temporal;
    client = new Client({ connection: await Connection.connect({ address }) });
    store = await openSharedStore();
  });
  afterAll(() => Promise.all([client.connection.close(), store.database.close()]));
  const workflow = (id) => client.workflow.getHandle(id);

  return {
    workflow,
    store: () => store,
    start: (type, workflowId, args, taskQueue = store.taskQueue) =>
      client.workflow.start(type, { workflowId, taskQueue, args }),

    /** As if the signal had waited in Temporal until a worker came. */
    signalWithStart: (workflowId, signal, ...signalArgs) =>
      client.workflow.signalWithStart("run", {
        workflowId,
        taskQueue: store.taskQueue,
        args: [{}],
        signal,
        signalArgs,
      }),

    /** Starts a workflow under this id whose task has failed so often that Temporal turns its updates away. */
    async startFailing(workflowId) {
      const [namespace, name] = ["default", `failing-${workflowId}`];
      const handle = await client.workflow.start("run", { workflowId, taskQueue: name, workflowTaskTimeout: "1s" });
      for (let failures = 0; failures < 2; failures++) {
        const { taskToken } = await client.withDeadline(Date.now() + 60_000, () =>
          client.workflowService.pollWorkflowTaskQueue({ namespace, taskQueue: { name } }),
        );
        await client.workflowService.respondWorkflowTaskFailed({ namespace, taskToken });
      }
      await eventually(async () => (await handle.describe()).raw.pendingWorkflowTask?.attempt >= 3);
      return handle;
    },

    /** Resolves once the run waits, and Temporal has no activity or task of it. */
    asleep: (id) =>
      eventually(async () => {
        const sql =
          "select from drover.intents join drover.runs on id = run_id where id = $1 and seq > head and attempts = 0";
        if (!(await store.database.run(sql, [id]))) return false;
        const { pendingActivities, pendingWorkflowTask } = (await workflow(id).describe()).raw;
        return pendingActivities.length === 0 && !pendingWorkflowTask;
      }),

    /** The closed workflow's history as text, with its payloads readable. */
    async historyText(id) {
      await workflow(id).result();
      const plain = (value) => {
        if (ArrayBuffer.isView(value)) return Buffer.from(value).toString();
        return typeof value === "object" && value ? Object.values(value).map(plain).join(" ") : String(value);
      };
      return plain(await workflow(id).fetchHistory());
    },
  };
}
