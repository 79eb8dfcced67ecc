import { join } from "node:path";
import { shareKeys } from "../../activities/code/runs/children.ts";
import { loadTask } from "../../client/index.ts";
import { bash, plan, script, stepsOf, useDrover, wrapUp, write } from "../support/drover.ts";
import { scratch } from "../support/shared-stack.ts";

const { drover, play, start } = useDrover();

const PRELUDE = `
import { defineTask, z } from "drover/workflow";
const refusal = (effect) => effect.then(() => "allowed", (error) => error.message);
async function held(task, id) {
  for (let cursor = [id]; ; ) {
    const batch = await task.runs.observe(cursor);
    if (batch.runs[0].pending) return batch.runs[0].pending;
    cursor = batch.cursor;
  }
}`;

async function meta(body: string, { input = null as unknown, fields = "", more = "" } = {}) {
  const source = `${PRELUDE} ${more} export default defineTask({ ${fields} output: z.unknown(), async run(task, input) { ${body} } });`;
  const task = await loadTask(join(scratch({ "meta.ts": source }), "meta.ts"));
  return (await drover()).start(task, { workspace: scratch(), input });
}

async function outputOf(run: Awaited<ReturnType<typeof meta>>) {
  const { status, summary, output } = await run.result();
  expect([status, summary]).toEqual([expect.stringMatching(/unchanged|verified/), ""]);
  return output;
}

const agent = (...turns: Parameters<typeof script>[0]) => `{ prompt: "Work.", model: "${script(turns)}" }`;

test.concurrent("observing gives each step once, with its files, and writes nothing", async () => {
  const { run } = await start({ turns: [plan(), bash("touch a b"), wrapUp] });
  const observer = await meta(
    `const steps = [];
    for (let cursor = [input], ended; !ended; ) {
      const batch = await task.runs.observe(cursor);
      steps.push(...batch.steps);
      [cursor, ended] = [batch.cursor, batch.runs[0].ended];
    }
    return steps.map(({ seq, kind, files }) => [seq, kind, files.join()].join(" ").trim());`,
    { input: run.id },
  );
  const seen = ["start", "baseline", "model", "tool", "model", "tool a,b", "model", "tool done", "tool", "verify"];
  expect(await outputOf(observer)).toEqual(seen.map((text, seq) => `${seq} ${text}`));
  expect((await run.info()).head).toBe(9);
  expect(await observer.replay()).toMatchObject({ passed: true });
});

test.concurrent("a meta-agent holds, denies and edits, under its own name, and takes the result", async () => {
  const run = await meta(
    `const id = await task.spawn(${agent(plan(), bash("touch bad"), bash("touch asked"), wrapUp)}, { hold: ["bash"] });
    await task.runs.deny(id, (await held(task, id)).id, "No.");
    await task.runs.approve(id, (await held(task, id)).id, { args: { command: "touch edited" } });
    await task.join(id);
    return { id, files: (await task.bash("ls")).stdout };`,
    { fields: `checks: ["test -f done"],` },
  );
  const { id, files } = (await outputOf(run)) as { id: string; files: string };
  expect(files).toBe("done\nedited\n");
  const child = await (await drover()).get(id);
  const answers = (await stepsOf(child)).flatMap(({ kind, intent }) => ("by" in intent ? [[kind, intent.by]] : []));
  expect(answers).toEqual([
    ["deny", run.id],
    ["approve", run.id],
  ]);
  expect((await child.info()).relation).toBe("sub-task");

  const [branch] = await run.fork({ at: 2, turns: 0 });
  expect((await stepsOf(branch!)).at(3)).toMatchObject({
    outcome: { notes: [expect.stringMatching(/deny/), expect.stringMatching(/approve/)] },
  });
  await branch!.cancel();
});

test.concurrent("it reaches no other run, and a sub-task's input cannot widen that", async () => {
  const { run: stranger } = await play({ turns: [plan(), wrapUp] });
  const run = await meta(
    `const id = "${stranger.id}";
    const own = [task.runs.observe([id]), task.runs.steer(id, "Hi."), task.runs.fork(id), task.runs.exec(id, "ls"), task.join(id)];
    return [...(await Promise.all(own.map(refusal))), (await task.subtask(peek, { input: id })).output];`,
    { more: "export const peek = defineTask({ output: z.string(), run: (task, id) => refusal(task.runs.diff(id)) });" },
  );
  expect(await outputOf(run)).toEqual(Array(6).fill(expect.stringMatching(/out of reach/)));
});

test.concurrent("what the owner holds for a person stays held, whoever the meta-agent asks", async () => {
  const run = await meta(
    `const id = await task.spawn(${agent(plan(), bash("ls"), bash("rm x"))}, { hold: ["bash"] });
    const harmless = await held(task, id);
    const edited = await refusal(task.runs.approve(id, harmless.id, { args: { command: "rm y" } }));
    await task.runs.approve(id, harmless.id);
    const { id: intent, mayApprove } = await held(task, id);
    const [fork] = await task.runs.fork(id);
    return [
      mayApprove,
      edited,
      await refusal(task.runs.approve(id, intent)),
      await refusal(task.runs.approve(fork, (await held(task, fork)).id)),
      (await task.subtask(proxy, { input: [id, intent] })).output,
    ];`,
    {
      fields: `approve: [{ tool: "bash", contains: "rm " }],`,
      more: "export const proxy = defineTask({ output: z.string(), run: (task, [id, intent]) => refusal(task.runs.approve(id, intent)) });",
    },
  );
  expect(await outputOf(run)).toEqual([false, ...Array(4).fill(expect.stringMatching(/waits for someone else/))]);
});

test.concurrent("a sub-task, a fork, a merge and a hand-off are no way around a review", async () => {
  const run = await meta(
    `const [spawned] = (await task.runs.observe({ [await task.spawn(middle, { hold: ["diff"] })]: 2 })).steps;
    const id = /Started (.*)\\./.exec(spawned.text)[1];
    await held(task, id);
    const [fork] = await task.runs.fork(id);
    const { pending } = await task.runs.history(fork);
    const merged = await refusal(task.runs.merge(id, fork));
    const { stdout } = await task.runs.exec(await task.runs.handOff(id), "ls", { at: 0 });
    return [pending.reason, merged, stdout];`,
    {
      more: `export const middle = defineTask({ async run(task) { await task.subtask(${agent([plan(), write("bad", "")])}); } });`,
    },
  );
  expect(await outputOf(run)).toEqual(["diff", expect.stringMatching(/waits for review/), ""]);
});

test("a meta-agent's keys fill in for a run's own, and never replace them", async () => {
  const saved = {
    meta: { OPENAI_API_KEY: "the meta-agent's", ANTHROPIC_API_KEY: "lent" },
    agent: { OPENAI_BASE_URL: "http://localhost:1" },
  };
  const credentials = { load: async (id) => saved[id], save: async (id, keys) => void (saved[id] = keys) };
  await shareKeys({ worker: { credentials }, position: { run: { id: "meta" } } }, ["agent"], "agent");
  expect(saved.agent).toEqual({ OPENAI_BASE_URL: "http://localhost:1", ANTHROPIC_API_KEY: "lent" });
});

test.concurrent("held intents outlast their supervisor", async () => {
  const { run } = await start({ approve: ["plan"], turns: [plan(), bash("touch x"), wrapUp] });
  const supervisor = await meta(
    `const { id } = await held(task, input);
    await task.runs.hold(input, ["bash"]);
    await task.runs.approve(input, id);
    await held(task, input);
    throw new Error("dead");`,
    { input: run.id },
  );
  expect((await supervisor.result()).summary).toMatch(/dead/);
  expect(await run.info()).toMatchObject({ status: "waiting", pending: { intent: { tool: "bash" } } });
  await run.cancel();
});

test.concurrent("a hand-off starts a fresh conversation on the same files, judged from the same start", async () => {
  const { run: old } = await start({
    checks: ["test -f half -a -f done"],
    turns: [[plan(), write("half", "first words"), bash("sleep 600")]],
  });
  for await (const { seq } of old.steps()) if (seq === 4) break;
  const input = { id: old.id, model: script([plan(), wrapUp]) };
  const run = await meta(
    `return task.runs.wait(await task.runs.handOff(input.id, { note: "Finish it.", model: input.model }));`,
    { input },
  );
  const next = await (await drover()).get(((await outputOf(run)) as { id: string }).id);
  expect([(await old.info()).status, await next.info()]).toMatchObject([
    "cancelled",
    { status: "verified", relation: "hand-off" },
  ]);
  expect((await next.changes()).files.map(({ path }) => path)).toEqual(["done", "half"]);
  const transcript = JSON.stringify(await (await drover()).transcript(next.id));
  expect([transcript.includes("Finish it."), transcript.includes("first words")]).toEqual([true, false]);
});

test.concurrent("a revert past a spawn cancels the child", async () => {
  const run = await meta(`await task.join(await task.spawn(${agent(bash("sleep 600"))}));`);
  for await (const { kind } of run.steps()) if (kind === "tool") break;
  await run.pause();
  await run.revert(1);
  expect((await run.family()).map(({ status }) => status)).toEqual(["cancelled", "paused"]);
  await run.cancel();
});
