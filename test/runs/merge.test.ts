import { readFileSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import { loadTask } from "../../client/index.ts";
import { mergedTask } from "../../core/task/merge.ts";
import { bash, cli, finish, giveUp, plan, prove, script, stepsOf, useDrover } from "../support/drover.ts";
import { scratch } from "../support/shared-stack.ts";

const { drover, play } = useDrover();

const FILES = { list: "1\n2\n3\n4\n5\n", ".gitignore": "cache\n" };

/** A run that puts `word` on one line of the list, and writes an ignored file too. */
async function edit(workspace: string, line: number, word: string, more: object = {}) {
  const turns = [
    [plan(`grep -q ${word} list`), bash(`sed -i '${line}s/.*/${word}/' list; echo ${word} >cache`), prove, finish()],
  ];
  return (await play({ workspace, turns, ...more })).run;
}

const workspace = scratch({ ...FILES, "test/check.sh": "test ! -f bad" });
let shared: ReturnType<typeof edit> | undefined;
/** The other side of most merges. */
const omega = () => (shared ??= edit(workspace, 5, "omega", { checks: ["sh test/check.sh"] }));

test.concurrent("a clean merge passes both runs' checks with no model, and can be applied", async () => {
  const folder = scratch(FILES);
  const a = await edit(folder, 1, "alpha", { checks: ["grep -q alpha list"] });
  writeFileSync(join(folder, "mine"), "the owner's");
  const b = await edit(folder, 5, "omega");
  const { exitCode, stdout } = await cli(["merge", a.id, b.id, "--json"]);
  const merged = JSON.parse(stdout);
  expect([exitCode, merged.status, merged.relation]).toEqual([0, "verified", "merge"]);
  expect(merged.verdict.checks.map(({ atStart }: { atStart: string }) => atStart)).toEqual([
    "failed",
    "failed",
    "failed",
  ]);

  const run = await (await drover()).get(merged.id);
  expect((await run.changes()).files.map(({ path }) => path)).toEqual(["list"]);
  await run.apply();
  expect(readFileSync(join(folder, "list"), "utf8")).toBe("alpha\n2\n3\n4\nomega\n");
});

test.concurrent("a clean merge that breaks a check is rejected", async () => {
  const [a, b] = await Promise.all([edit(workspace, 1, "alpha", { checks: ["grep -q 5 list"] }), omega()]);
  const { status, verdict } = await (await (await drover()).merge(a.id, b.id)).result();
  expect([status, verdict!.checks[0]]).toMatchObject([
    "rejected",
    { description: expect.stringMatching(/grep -q 5/), status: "FABRICATION_DETECTED" },
  ]);
});

test.concurrent("a merge does not launder a gutted test, even one that a sub-task started with", async () => {
  const source = `import { defineTask, z } from "drover/workflow";
    export const idle = defineTask({ run: async () => {} });
    export default defineTask({ output: z.string(), async run(task) {
      await task.bash("touch bad; echo true >test/check.sh");
      return task.giveUp((await task.subtask(idle)).id);
    } });`;
  const client = await drover();
  const parent = await client.start(await loadTask(join(scratch({ "t.ts": source }), "t.ts")), { workspace });
  const [{ summary: child }, other] = await Promise.all([parent.result(), omega()]);
  const { verdict } = await (await client.merge(child!, other.id)).result();
  expect(verdict!.checks[0]!.status).toBe("TESTS_CHANGED");
});

test.concurrent("a conflict is named, or handed to an agent", async () => {
  const [a, b] = await Promise.all([edit(workspace, 5, "alpha"), omega()]);
  const { exitCode, stderr } = await cli(["merge", a.id, b.id]);
  expect([exitCode, stderr]).toEqual([
    1,
    expect.stringMatching(/--resolve[^]*\n {2}list: both sides changed it near line 5$/),
  ]);

  const model = script([finish(), bash("grep omega ~/theirs/list >>list"), finish()]);
  const resolved = await (await drover()).merge(a.id, b.id, { resolve: true, model });
  expect((await resolved.result()).status).toBe("no_regression");
  expect((await stepsOf(resolved)).flatMap((step) => (step.kind === "verify" ? step.outcome.isError : []))).toEqual([
    true,
    false,
  ]);
  expect(JSON.stringify(await (await drover()).transcript(resolved.id))).toContain("+omega");
});

test.concurrent("forks merge from their fork point, and runs of two folders not at all", async () => {
  const turns = [
    plan("grep -q alpha list"),
    bash("sed -i 1s/.*/draft/ list"),
    [bash("sed -i 1s/.*/alpha/ list"), prove, finish()],
  ];
  const [{ run: a }, stranger] = await Promise.all([play({ files: FILES, turns }), omega()]);
  const [b] = await a.fork({ at: 5, model: script([[bash("echo 6 >>list"), prove, giveUp]]) });
  await b!.result();
  const merged = await (await drover()).merge(b!.id, a.id);
  await merged.result();
  expect((await merged.exec(["cat", "list"])).stdout).toBe("alpha\n2\n3\n4\n5\n6\n");
  await expect((await drover()).merge(a.id, stranger.id)).rejects.toThrow(/one folder/);
  await expect((await drover()).merge(a.id, a.id)).rejects.toThrow(/Name two runs/);
});

test("a merge has the duties of either task, and only the powers of both", () => {
  const task = mergedTask(
    {
      prompt: "a",
      approve: ["bash"],
      tolerate: "failing",
      protect: ["docs"],
      unprotect: ["test", "spec"],
      grants: { write: ["src"], network: ["*.test"], env: ["A"] },
    },
    {
      prompt: "b",
      approve: ["diff"],
      unprotect: ["spec"],
      grants: { write: ["src/b", "docs"], network: ["b.test"], read: ["/srv"] },
    },
    "both",
  );
  expect(task).toMatchObject({
    approve: ["bash", "diff"],
    tolerate: undefined,
    protect: ["docs"],
    unprotect: ["spec"],
    grants: { write: ["src/b"], network: ["b.test"], env: [], read: [] },
  });
  expect(mergedTask({ prompt: "a" }, { prompt: "b", grants: { write: [] } }, "both").grants!.write).toEqual([]);
});
