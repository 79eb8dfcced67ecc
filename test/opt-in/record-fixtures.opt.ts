// Records what a release stores, for test/stored-formats.test.ts. Run it once for each new format, into a new folder:
//   DROVER_TEST_FORMAT=2 npm run jest -- --testMatch '**/record-fixtures.opt.ts'
import { mkdirSync, realpathSync, writeFileSync } from "node:fs";
import { dirname, join } from "node:path";
import { execa } from "execa";
import { loadTask } from "../../client/index.ts";
import { archivedHistories } from "../../store/trace/histories.ts";
import { bash, cliJson, eventually, finish, plan, useDrover, wrapUp } from "../support/drover.ts";
import { CHECKOUT } from "../support/installed.ts";
import { openSharedStore, scratch } from "../support/shared-stack.ts";

const { drover, start } = useDrover({ PATH: "/usr/bin:/bin", HOME: "/home/owner", USER: "owner" });

const CODE = `
import { defineTask, z } from "drover/workflow";
export const child = defineTask({ checks: ["test -f made"], run: (task) => task.writeFile("made", "yes") });
export default defineTask({
  checks: ["test -f made"],
  output: z.string(),
  async run(task) {
    await task.subtask(child);
    return (await task.bash("cat made")).stdout;
  },
});`;

test("records a store and its histories", async () => {
  const folder = join(CHECKOUT, "test/fixtures", `format-${process.env.DROVER_TEST_FORMAT ?? 1}`);
  mkdirSync(folder, { recursive: true });
  const store = await openSharedStore();
  const archived = (id: string, count: number) =>
    eventually(async () => {
      const found = await archivedHistories(store, id);
      return found.length === count && found;
    }, 20_000);
  const { run: agent } = await start({
    name: "agent",
    files: { "a.txt": "one\n" },
    checks: ["test -f done"],
    approve: [{ contains: "two" }],
    turns: [finish("A lie."), plan(), bash("echo two >> a.txt"), wrapUp],
  });
  await eventually(async () => (await agent.info()).pending);
  const [fork] = await agent.fork({ at: 2, turns: 0 });
  await fork.result();
  await fork.cancel();
  await agent.approve();
  await agent.result();
  const [first] = await archived(agent.id, 1);
  await agent.revert(5);
  await agent.resume();
  await eventually(async () => (await agent.info()).pending);
  await agent.deny("Not this time.");
  await agent.result();
  const file = join(scratch({ "tasks.ts": CODE }), "tasks.ts");
  const code = await (await drover()).start({ ...(await loadTask(file)), name: "code" }, { workspace: scratch() });
  expect((await code.result()).status).toBe("verified");

  const runs = await (await drover()).list();
  for (const { id } of runs) await archived(id, id === agent.id ? 2 : 1);
  // The same history, but for an activity that the workflow never asks for there.
  const altered = JSON.stringify(await first.read()).replace('"name":"verify"', '"name":"tool"');
  writeFileSync(join(folder, "altered-history.json"), `${altered}\n`);
  const summary = runs.map(({ id, status, head, output }) => ({ id, status, head, output }));
  writeFileSync(join(folder, "runs.json"), `${JSON.stringify(summary, null, 2)}\n`);

  const { postgres } = await cliJson(["status"]);
  const dump = join(dirname(realpathSync(`/proc/${postgres.pid}/exe`)), "pg_dump");
  const { stdout } = await execa(dump, ["--schema=drover", "--inserts", "--no-owner", "--no-privileges", postgres.url]);
  writeFileSync(join(folder, "store.sql"), `${stdout.replace(/^(--|\\).*\n/gm, "").replace(/\n+/g, "\n")}\n`);
  await store.database.close();
});
