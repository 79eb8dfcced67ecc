import { Client, Connection } from "@temporalio/client";
import { ensureStack } from "../../client/stack/index.ts";
import { readSettings } from "../../store/settings/settings.ts";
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
