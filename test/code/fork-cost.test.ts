import { join } from "node:path";
import { loadTask } from "../../client/index.ts";
import { draftFork } from "../../store/moves/fork.ts";
import { findRun } from "../../store/trace/runs.ts";
import { headPosition } from "../../store/trace/steps.ts";
import { eventually, useDrover } from "../support/drover.ts";
import { scratch } from "../support/shared-stack.ts";
import { useTemporal } from "../support/temporal.ts";

const { drover } = useDrover();
const temporal = useTemporal();

const TASKS = `
  import { defineTask, defineTool, z } from "drover/workflow";
  const mail = defineTool({ name: "mail", description: "Send mail.", input: z.object({}), tier: "irreversible", run() {} });
  const tools = [mail];
  export const quiet = defineTask({ name: "quiet", async run() {} });
  export const ended = defineTask({ name: "ended", tools, async run(task) { await task.call(mail, {}); } });
  export const deep = defineTask({ name: "deep", tools, async run(task) { await task.call(mail, {}); await task.sleep("1h"); } });
  export const live = defineTask({ name: "live", async run(task) { await task.subtask(deep); } });
  export default defineTask({ async run(task) { for (const each of [quiet, ended, live]) await task.subtask(each); } });`;

test("a fork reads only the sub-tasks that have acted outside since its step, or may yet", async () => {
  const task = await loadTask(join(scratch({ "tasks.ts": TASKS }), "tasks.ts"));
  const run = await (await drover()).start(task, { workspace: scratch() });
  await eventually(async () => (await run.family()).some(({ name, head }) => name === "deep" && head === 2));
  const ids = Object.fromEntries((await run.family()).map(({ name, id }) => [name, id]));
  const store = temporal.store();
  const head = await headPosition(store, await findRun(store, run.id));

  async function forkAt(at: number) {
    let traffic = "";
    const database = Object.create(store.database);
    database.rows = async (schema, text, values) => {
      const rows = await store.database.rows(schema, text, values);
      traffic += JSON.stringify([values, rows]);
      return rows;
    };
    const plan = { head, at, choice: head.run.spec };
    const { draft, content } = await draftFork({ ...store, database }, store.blobs.batch(), plan);
    const among = (text: string) => ["quiet", "ended", "live", "deep"].filter((name) => text.includes(ids[name]));
    return {
      read: among(traffic),
      listed: among(content.outcome.notes.filter((note) => note.includes("mail")).join()),
      guarded: among(JSON.stringify(await draft.madeCalls())),
    };
  }
  expect(await forkAt(head.step.seq)).toEqual({ read: [], listed: [], guarded: [] });
  const acted = ["ended", "deep"];
  expect(await forkAt(1)).toEqual({ read: ["ended", "live", "deep"], listed: acted, guarded: acted });
  // Just after it has started `ended`, whose result the branch will take up.
  expect(await forkAt(4)).toMatchObject({ listed: acted, guarded: ["deep"] });
  await run.cancel();
});
