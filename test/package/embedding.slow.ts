import { randomUUID } from "node:crypto";
import { join } from "node:path";
import { execa } from "execa";
import { loadTask } from "../../client/index.ts";
import { bash, cli, cliJson, giveUp, script, stepsOf, useDrover } from "../support/drover.ts";
import { CHECKOUT } from "../support/installed.ts";
import { scratch, sharedEnv } from "../support/shared-stack.ts";
import { useTemporal } from "../support/temporal.ts";

const { drover } = useDrover({ TOKEN: "first" });
const other = useDrover({ TOKEN: "the second" });
const temporal = useTemporal();
const task = { prompt: "Look.", model: script([giveUp]) };
const newId = () => `order-${randomUUID()}`;
const start = async (options, definition = task) =>
  (await drover()).start(definition, { workspace: scratch(), ...options });

test.concurrent(
  "the same id gives the first run after the task's code has changed, but not for another export",
  async () => {
    const id = newId();
    const load = (name: string, answer: number) => {
      const source = `import { defineTask } from "drover/workflow";
      export const ${name} = defineTask({ name: "answer", run: async (task) => task.giveUp("${answer}") });`;
      return loadTask(join(scratch({ "tasks.ts": source }), "tasks.ts"));
    };
    await start({ id }, await load("first", 1));
    expect(await (await start({ id }, await load("first", 2))).result()).toMatchObject({ id, summary: "1" });
    await expect(start({ id }, await load("second", 1))).rejects.toThrow(/another task or input/);
  },
);

test.concurrent("calls with one id make one run, at once or later, and another task or input is refused", async () => {
  const id = newId();
  const runs = await Promise.all(Array.from({ length: 12 }, () => start({ id })));
  expect(new Set(runs.map((run) => run.id))).toEqual(new Set([id]));
  const ended = await runs[0].result();
  expect(await (await start({ id, workspace: "/gone" })).info()).toEqual(ended);
  expect((await stepsOf(runs[0])).map(({ kind }) => kind)).toEqual(["start", "baseline", "model", "tool"]);
  await expect(start({ id }, { ...task, prompt: "Leap." })).rejects.toThrow(/another task or input/);
  await expect(start({ id, input: 1 })).rejects.toThrow(/another task or input/);
  await expect((await drover()).get(id.slice(0, -1))).rejects.toThrow(/There is no run/);
});

test.concurrent("of two tasks that race for an id, the winner keeps its own variables", async () => {
  const id = newId();
  const model = script([bash("echo ${#TOKEN}"), giveUp]);
  const race = await Promise.allSettled(
    [drover, other.drover].map(async (client, index) =>
      (await client()).start(
        { prompt: `Task ${index}.`, model, grants: { env: ["TOKEN"] } },
        { id, workspace: scratch() },
      ),
    ),
  );
  expect(race.map(({ status }) => status).sort()).toEqual(["fulfilled", "rejected"]);
  const winner = race.findIndex(({ value }) => value);
  await race[winner].value.result();
  expect((await stepsOf(race[winner].value))[3].outcome.stdout).toBe(["5\n", "10\n"][winner]);
});

test.concurrent(
  "an id that names a file, a keyword or a workflow of the user's is refused, as is a bad label",
  async () => {
    for (const id of ["../up", "last", "a@1", "", "schedule.nightly"])
      await expect(start({ id })).rejects.toThrow(/^The run: id/);
    for (const labels of [{ "a=b": "c" }, { a: "\0" }, { a: 1 }])
      await expect(start({ labels })).rejects.toThrow(/^The run: labels/);
    const id = newId();
    const theirs = await temporal.start("theirs", id, [], id);
    await expect(start({ id })).rejects.toThrow(/workflow that is not a run/);
    await theirs.terminate();
  },
);

test.concurrent("labels are shown and filter the list, and a fork has its run's", async () => {
  const [id, team] = [newId(), randomUUID()];
  const flags = ["--model", task.model, "--id", id, "--label", `team=${team}`, "--label", "note=a=b 'c'"];
  expect(await cliJson(["run", "Look.", ...flags])).toMatchObject({ id, labels: { team, note: "a=b 'c'" } });
  const [fork] = await (await (await drover()).get(id)).fork();
  const unrelated = await start({ labels: { team } });
  const listed = async (labels) => (await (await drover()).list({ labels })).map((run) => run.id);
  expect(await listed({ team })).toEqual([unrelated.id, fork.id, id]);
  expect(await listed({ team, note: "a" })).toEqual([]);

  const [list, shown] = await Promise.all([
    cli(["list", "--label", `team=${team}`, "--label", "note=a=b 'c'"]),
    cli(["show", id]),
  ]);
  expect(list.stdout.split("\n")).toEqual([
    expect.anything(),
    expect.stringContaining(id),
    expect.stringContaining(fork.id),
  ]);
  expect(shown.stdout).toMatch(new RegExp(`^Labels .*team=${team}[^]*drover log ${id} `, "m"));
});

test.concurrent("the example awaits one run from its own workflow, and cancels another", async () => {
  const { stdout } = await execa(process.execPath, ["--import", "tsx", join(CHECKOUT, "examples/embedding/main.ts")], {
    cwd: CHECKOUT,
    env: sharedEnv,
  });
  expect(stdout).toBe(
    "The first ticket's run is verified.\nThe second ticket was withdrawn, and its run is cancelled.",
  );
});
