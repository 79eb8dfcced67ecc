import { once } from "node:events";
import { readFileSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import { execa } from "execa";
import { loadTask } from "../../client/index.ts";
import {
  bash,
  CLI,
  cli,
  cliJson,
  eventually,
  finish,
  held,
  plan,
  prove,
  script,
  stepsOf,
  useDrover,
  write,
} from "../support/drover.ts";
import { startModelServer } from "../support/model-server/index.ts";
import { scratch, sharedEnv } from "../support/shared-stack.ts";
import { useTemporal } from "../support/temporal.ts";

const { drover } = useDrover();
const temporal = useTemporal();

const IMPORTS = `
import { appendFileSync } from "node:fs";
import { defineTask, defineTool, EffectError, z } from "drover/workflow";
`;

function taskFile(source: string) {
  return join(scratch({ "tasks.ts": IMPORTS + source }), "tasks.ts");
}

async function play(source: string, { files = {}, input }: { files?: Record<string, string>; input?: unknown } = {}) {
  const run = await (await drover()).start(await loadTask(taskFile(source)), { workspace: scratch(files), input });
  return { run, info: await run.result() };
}

/** Tools that write a line for each thing that they do outside. */
function ledgerTools() {
  const path = join(scratch({ log: "" }), "log");
  const source = `
    const note = (line: string) => appendFileSync(${JSON.stringify(path)}, line + "\\n");
    const book = defineTool({
      name: "book", description: "Book a seat.", input: z.object({ seat: z.string() }), tier: "compensable",
      run: ({ seat }) => (note("book " + seat), { ticket: "T-" + seat }),
      compensate: (_, { ticket }) => note("cancel " + ticket),
    });
    const mail = defineTool({
      name: "mail", description: "Send mail.", input: z.object({ to: z.string() }), tier: "irreversible",
      run: ({ to }) => note("mail " + to),
    });`;
  return { source, lines: () => readFileSync(path, "utf8").split("\n").slice(0, -1) };
}

test.concurrent("a function's effects are steps, and its result passes the gate", async () => {
  const { run, info } = await play(
    `export default defineTask({
      input: z.object({ word: z.string(), times: z.number().default(2) }),
      output: z.object({ exitCode: z.number(), text: z.string() }),
      checks: ["grep -q hihi out"],
      async run(task, { word, times }) {
        await task.writeFile("out", word.repeat(times));
        await task.editFile("seed", { old: "a", new: "b" });
        const { exitCode } = await task.bash("exit 3");
        return { exitCode, text: await task.readFile("seed") };
      },
    });`,
    { files: { seed: "a\0z" }, input: { word: "hi" } },
  );
  expect(info).toMatchObject({ status: "verified", output: { exitCode: 3, text: "b\0z" } });
  expect((await stepsOf(run)).map(({ kind }) => kind)).toEqual([
    "start",
    "baseline",
    "tool",
    "tool",
    "tool",
    "tool",
    "verify",
  ]);
  expect(await run.replay()).toMatchObject({ passed: true });
});

test.concurrent.each([
  ["rejected", `checks: ["test -f done"], async run(task) { await task.writeFile("other", ""); }`, undefined],
  ["failed", `async run() { throw new Error("no luck"); }`, /no luck\n +at .*tasks\.ts:4:/],
  ["failed", `async run() { await new Promise(() => {}); }`, /not an effect/],
  ["failed", `async run() { appendFileSync("/x", ""); }`, /node:fs.*tool's handler/],
  ["gave_up", `async run(task) { await task.giveUp("too hard"); }`, /too hard/],
])("ends %s: %s", async (status, body, summary) => {
  const { info } = await play(`export default defineTask({ ${body} });`);
  expect(info.status).toBe(status);
  expect(info.summary).toMatch(summary ?? "");
});

test.concurrent("a failed effect throws where the code can catch it", async () => {
  const { info } = await play(`export default defineTask({
    output: z.string(),
    run: (task) => task.readFile("missing").catch((error) => (error instanceof EffectError ? error.reason : "other")),
  });`);
  expect(info.output).toBe("failed");
});

test.concurrent("a fork runs nothing again, and sees the same clock and dice", async () => {
  const tools = ledgerTools();
  const { run, info } = await play(`${tools.source}
    export default defineTask({
      tools: [mail],
      output: z.array(z.string()),
      async run(task) {
        await task.call(mail, { to: "a" });
        const { stdout } = await task.bash("echo " + Date.now() + " " + Math.random());
        return [stdout, ...(await task.messages())];
      },
    });`);
  const [branch] = await run.fork({ at: 3, steer: "Hurry." });
  expect((await branch!.result()).output).toEqual([(info.output as string[])[0], "Hurry."]);
  expect(tools.lines()).toEqual(["mail a"]);
});

test.concurrent("a revert compensates newest first, and lists what it cannot undo", async () => {
  const tools = ledgerTools();
  const { run } = await play(`${tools.source}
    export default defineTask({
      tools: [book, mail],
      output: z.array(z.string()),
      async run(task) {
        const told = await task.messages();
        if (told.length > 0) return told;
        await task.call(book, { seat: "1" });
        await task.call(mail, { to: "a" });
        await task.call(book, { seat: "2" });
        return [];
      },
    });`);
  const [branch] = await run.fork({ at: 1, turns: 0 });
  expect((await stepsOf(branch!)).at(2)).toMatchObject({ outcome: { notes: { length: 3 } } });
  expect(tools.lines()).toHaveLength(3);

  const { outcome } = await run.revert(1);
  expect(tools.lines().slice(3)).toEqual(["cancel T-2", "cancel T-1"]);
  expect(outcome.notes).toContainEqual(expect.stringMatching(/not undone: step 4, mail/));
  await run.resume();
  expect((await run.result()).output).toEqual([expect.stringMatching(/not undone: step 4, mail/)]);

  await run.revert(1);
  expect(tools.lines()).toHaveLength(5);
});

test.concurrent("the built-in agent can use a task's own tools, once it has a plan", async () => {
  const tools = ledgerTools();
  const call = { tool: "book", args: { seat: "9" } };
  const model = script([call, plan(), { tool: "book", args: { seat: 9 } }, call, write("done", ""), prove, finish()]);
  const { run, info } = await play(`${tools.source}
    export default defineTask({ prompt: "Book.", model: "${model}", tools: [book] });`);
  const answers = (await stepsOf(run)).flatMap((step) =>
    step.kind === "tool" && step.intent.tool === "book" ? step.outcome.text : [],
  );
  expect(answers).toEqual([
    expect.stringMatching(/commit_plan/),
    expect.stringMatching(/seat: expected string/),
    '{"ticket":"T-9"}',
  ]);
  expect([info.status, tools.lines()]).toEqual(["self_checked", ["book 9"]]);
});

test.concurrent("sub-tasks are child workflows that run side by side, and their files are merged", async () => {
  const model = script([plan("test -f a"), bash("touch a"), prove, finish("Made a.")]);
  const { run, info } = await play(`
    export const makeB = defineTask({
      input: z.string(), output: z.number(), checks: ["test -f b"],
      run: async (task, text) => (await task.writeFile("b", text), text.length),
    });
    export default defineTask({
      checks: ["test -f a && test -f b && test ! -f c"],
      output: z.array(z.unknown()),
      async run(task) {
        const [a, b, c] = await Promise.all([
          task.subtask({ prompt: "Make a.", model: "${model}" }),
          task.subtask(makeB, { input: "four" }),
          task.subtask({ prompt: "Fail.", model: "${script([plan(), write("c", ""), { tool: "give_up", args: { reason: "No." } }])}" }),
        ]);
        return [a.summary, b.output, c.status];
      },
    });`);
  expect(info).toMatchObject({ status: "verified", output: ["Made a.", 4, "gave_up"] });
  const tools = (await stepsOf(run)).flatMap((step) => (step.kind === "tool" ? step.intent.tool : []));
  expect(tools).toEqual(["spawn", "spawn", "spawn", "join", "join", "join"]);

  const [child] = await run.family();
  expect((await temporal.workflow(child!.id).describe()).parentExecution.workflowId).toBe(run.id);
});

test.concurrent("a sub-task never gets more than its parent", async () => {
  const { info } = await play(`export default defineTask({
    grants: { write: ["src"], network: ["example.test"] },
    output: z.array(z.string()),
    run: (task) => Promise.all(
      [{ grants: { write: ["."] } }, { grants: { network: ["*.test"] } }, { grants: { read: ["/srv"] } }, { setup: ["touch outside"] }, { modelOptions: { baseUrl: "http://localhost:1" } }]
        .map((more) => task.spawn({ prompt: "Go.", ...more }).catch((error) => error.message))),
  });`);
  expect(info.output).toEqual(
    [/write: \./, /network: \*\.test/, /read: \/srv/, /setup/, /baseUrl/].map((text) => expect.stringMatching(text)),
  );
});

test.concurrent("a sub-task does not outlive its parent", async () => {
  const { info } = await play(`export default defineTask({
    output: z.string(),
    run: (task) => task.spawn({ prompt: "Wait.", model: "${script([bash("sleep 600")])}" }),
  });`);
  expect((await (await (await drover()).get(info.output as string)).result()).status).toBe("cancelled");
});

test.concurrent("a counterfactual run reuses outcomes up to the first intent that differs", async () => {
  const server = await startModelServer(({ messages }) => ({
    text: JSON.stringify({ asked: messages.at(-1)!.text.split("\n")[0] }),
  }));
  try {
    const source = (second: string) => `export default defineTask({
      model: "chat:m", checks: ["test -s first"], output: z.string(),
      async run(task) {
        const schema = z.object({ asked: z.string() });
        await task.writeFile("first", (await task.model("one", { schema })).asked);
        await task.bash("touch " + (await task.model("${second}", { schema })).asked);
        return (await task.bash("ls")).stdout;
      },
    });`;
    const options = { env: server.env };
    const { id, usage } = await cliJson(["run", "--task", taskFile(source("two"))], options);
    const [branch] = await cliJson(["fork", id, "--task", taskFile(source("three"))], options);
    expect(branch).toMatchObject({ status: "verified", output: "first\nthree\n" });
    expect(server.requests.map(({ messages }) => messages.at(-1)!.text.split("\n")[0])).toEqual([
      "one",
      "two",
      "three",
    ]);
    const { outcome } = (await cliJson(["log", branch.id])).find((step: { kind: string }) => step.kind === "diverge");
    expect(outcome.savedSteps).toBe(2);
    expect(outcome.savedTokens).toBeGreaterThan(0);
    expect(outcome.savedTokens).toBeLessThan(usage.inputTokens + usage.outputTokens);
  } finally {
    await server.stop();
  }
});

test.concurrent("what the code reads and writes stays out of Temporal's history", async () => {
  const { run, info } = await play(
    `export default defineTask({
      checks: ["test -f copy"],
      run: async (task) => task.writeFile("copy", (await task.readFile("big")) + "marker-in-code"),
    });`,
    { files: { big: "marker-in-file".repeat(400_000) } },
  );
  expect(info.status).toBe("verified");
  const payloads = await temporal.historyText(run.id);
  expect(payloads).toMatch(/stored/);
  expect(payloads).not.toMatch(/marker/);
});

test.concurrent("a run keeps its code and its place through a pause, an edit and continue-as-new", async () => {
  const file = taskFile(`export default defineTask({ output: z.string(), async run(task) {
    const { stdout } = await task.bash("echo old >>log; cat log");
    await task.sleep("2s");
    return stdout + (await task.readFile("log"));
  }, approve: ["read_text"], checks: ["test -f log"] });`);
  const run = await (await drover()).start(await loadTask(file), { workspace: scratch() });
  writeFileSync(file, "syntax error(");
  for await (const { kind } of run.steps()) if (kind === "tool") break;
  await run.pause();
  const workflow = temporal.workflow(run.id);
  const { runId: first } = await workflow.describe();
  // Temporal suggests continue-as-new from 4 MiB on.
  for (let count = 0; count < 3; count++) await workflow.signal("wake", "x".repeat(1_500_000));
  await eventually(async () => (await workflow.describe()).runId !== first);
  await run.resume();
  await held(run);
  await run.approve();
  expect((await run.result()).output).toBe("old\nold\n");
  expect(await run.replay()).toMatchObject({ passed: true, histories: 2 });
});

test.concurrent("`worker --tasks` lets a task be started by name", async () => {
  const env = { DROVER_HOME: join(scratch(), "home") };
  const file = taskFile(
    `globalThis.process?.on("SIGTERM", () => { throw new Error("The file's top level ran in the worker."); });
    export const greet = defineTask({ input: z.string(), output: z.string(), run: async (_, who) => "hi " + who });`,
  );
  await cli(["up"], { env });
  const worker = execa(process.execPath, [CLI, "worker", "--tasks", file], {
    env: { ...sharedEnv, ...env },
    reject: false,
  });
  try {
    await once(worker.stdout, "data");
    expect(await cliJson(["run", "--task", "greet", "--input", '"you"'], { env })).toMatchObject({ output: "hi you" });
    expect((await cli(["run", "--task", "gret"], { env })).stderr).toMatch(/registered: greet/);
    worker.kill();
    expect((await worker).exitCode).toBe(0);
  } finally {
    worker.kill();
    await worker;
    await cli(["down"], { env });
  }
});

test.concurrent.each([
  ["export default defineTask({ run(", /does not compile[^]*tasks\.ts:\d+/],
  ["export const x = 1;", /exports no task/],
  ["export const a = defineTask({ prompt: 'a' }), b = defineTask({ prompt: 'b' });", /tasks\.ts#a, .*tasks\.ts#b/],
  ["export default defineTask({ promt: 'a' });", /did you mean "prompt"/],
  ["throw new Error('at the top');", /threw while it was being loaded: at the top/],
  ["defineTool({ name: 't', description: '', input: z.object({}), tier: 'compensable', run() {} });", /go together/],
])("a bad task file is refused: %s", async (source, message) => {
  await expect(loadTask(taskFile(source))).rejects.toThrow(message);
});
