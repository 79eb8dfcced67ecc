import { once } from "node:events";
import { existsSync, readFileSync } from "node:fs";
import { createServer } from "node:http";
import { createConnection } from "node:net";
import { dirname, join } from "node:path";
import { loadTask } from "../../client/index.ts";
import { bash, cli, eventually, giveUp, hold, plan, script, stepsOf, useDrover } from "../support/drover.ts";
import { scratch, sharedEnv } from "../support/shared-stack.ts";
import { placeOf, taskFile } from "../support/task-file.ts";
import { useTemporal } from "../support/temporal.ts";

const TOKEN = "crm-9f3a61c27be4";
const { drover } = useDrover({ CRM_TOKEN: TOKEN, OTHER_TOKEN: "other-51d0e8", REGION_NAME: "north" });
const temporal = useTemporal();

async function start(file: string) {
  return (await drover()).start(await loadTask(file), { workspace: scratch() });
}

async function play(file: string) {
  const run = await start(file);
  const info = await run.result();
  const results = (await stepsOf(run)).flatMap((step) => (step.kind === "tool" ? [step.outcome] : []));
  return { run, info, results };
}

/** A task that calls each of these tools in turn, and gives what became of each. */
const callingEach = (tools: string, fields = "") => `
  const tools = [${tools}];
  export default defineTask({ tools, output: z.any(), ${fields} async run(task) {
    const all = {};
    for (const each of tools) all[each.name] = await outcome(task.call(each, {}));
    return all;
  } });`;

const like = (patterns: Record<string, RegExp>) =>
  Object.fromEntries(Object.entries(patterns).map(([name, pattern]) => [name, expect.stringMatching(pattern)]));

test.concurrent("a handler that misbehaves fails its own step, and the run goes on", async () => {
  const tools = `
    tool("hangs", "reversible", () => new Promise(() => {}), { timeout: "200ms" }),
    tool("spins", "irreversible", () => { for (;;); }, { timeout: "200ms" }),
    tool("rejects", "reversible", () => { void Promise.reject(new Error("nobody waits")); return 1; }),
    tool("late", "compensable", () => { setTimeout(() => { throw new Error("too late"); }, 20); return 1; }),
    tool("exits", "reversible", () => { try { process.exit(3); } catch {} return 1; }),
    tool("dies", "compensable", () => process.kill(process.pid, "SIGKILL")),
    tool("leaks", "reversible", () => { for (const all = []; ; ) all.push(Buffer.alloc(2 ** 22, 1)); }),
    tool("circular", "reversible", () => { const a = {}; return (a.a = a); }),
    tool("works", "irreversible", () => "fine")`;
  const { info } = await play(taskFile(callingEach(tools, `limits: { memory: "256MB" },`)));
  expect(info.output).toEqual(
    like({
      hangs: /^failed: It timed out after 200ms/,
      spins: /^unknown: .*timed out/,
      rejects: /^failed: nobody waits$/,
      late: /^unknown: .*too late/,
      exits: /^failed: .*process\.exit\(3\)/,
      dies: /^unknown: .*SIGKILL/,
      leaks: /^failed: .*more than 256 MB of memory/,
      circular: /^failed: .*circular/,
      works: /^fine$/,
    }),
  );
});

test.concurrent("a call that may have landed is unknown, and one that the handler gave up is failed", async () => {
  const server = createServer((request) => request.url === "/drop" && request.socket.destroy()).listen(0, "127.0.0.1");
  await once(server, "listening");
  const url = `http://127.0.0.1:${server.address().port}`;
  // Nothing listens at the near end of a connection, and nothing else can take its port.
  const near = createConnection(server.address().port, "127.0.0.1").on("error", () => {});
  await once(near, "connect");
  const deaf = `http://127.0.0.1:${near.localPort}`;
  const top = `import { request } from "node:http";
    const viaFetch = (url) => fetch(url, { method: "POST" });
    const viaHttp = (url) => new Promise((resolve, reject) => request(url, { method: "POST" }, resolve).on("error", reject).end());`;
  const tools = `
    tool("timesOut", "compensable", (_, { signal }) => fetch("${url}", { method: "POST", signal }), { timeout: "300ms" }),
    tool("ownTimeout", "compensable", () => fetch("${url}", { method: "POST", signal: AbortSignal.timeout(50) })),
    tool("dropped", "irreversible", () => fetch("${url}/drop", { method: "POST" })),
    ...Object.entries({ viaFetch, viaHttp }).flatMap(([name, post]) => [
      tool(name + "Again", "irreversible", () => post("${url}/drop").catch(() => post("${deaf}"))),
      tool(name + "Refused", "irreversible", () => post("${deaf}")),
    ]),
    tool("declines", "compensable", () => { throw new Error("The seat is taken."); }),
    tool("says", "irreversible", () => { throw new EffectError("Maybe.", "unknown"); })`;
  const { run, info } = await play(taskFile(top + callingEach(tools))).finally(() =>
    server.close().closeAllConnections(),
  );
  expect(info.output).toEqual(
    like({
      timesOut: /^unknown: /,
      ownTimeout: /^unknown: /,
      dropped: /^unknown: /,
      viaFetchAgain: /^unknown: /,
      viaFetchRefused: /^failed: /,
      viaHttpAgain: /^unknown: .*ECONNREFUSED/,
      viaHttpRefused: /^failed: .*ECONNREFUSED/,
      declines: /^failed: The seat is taken\.$/,
      says: /^unknown: .*Maybe/,
    }),
  );
  const [branch] = await run.fork({ at: 1, turns: 0 });
  const { outcome } = (await stepsOf(branch)).find(({ kind }) => kind === "fork");
  expect(outcome.notes).toContainEqual(expect.stringMatching(/not undone.*timesOut \(outcome unknown\)/));
  await branch.cancel().catch(() => {});
});

test.concurrent(
  "an error from an earlier call's leftovers is charged to that call, not to the one under way",
  async () => {
    const tools = `
    tool("leaves", "reversible", () => { setInterval(() => { if (globalThis.isDue) throw new Error("stale"); }, 5); return process.pid; }, { timeout: "1s" }),
    tool("bystander", "irreversible", async () => { globalThis.isDue = true; await wait(50); return process.pid; }),
    tool("next", "reversible", () => process.pid)`;
    const { info, results } = await play(taskFile(callingEach(tools)));
    const { leaves, bystander, next } = info.output;
    expect([bystander, next === leaves]).toEqual([leaves, false]);
    expect(results[1]).toMatchObject({ isError: false, text: expect.stringMatching(/call of step 2 .* stale/) });
  },
);

test.concurrent("a reversible tool is tried again as its policy says, under one key", async () => {
  const tools = `
    tool("flaky", "reversible", (_, { idempotencyKey }) => { if (keys.push(idempotencyKey) < 3) throw new Error("busy"); return keys; }, { retry }),
    tool("broken", "reversible", () => { throw new Error("try " + ++tries); }, { retry }),
    tool("final", "reversible", () => { throw new EffectError("try " + ++tries, "failed"); }, { retry }),
    tool("once", "reversible", () => { throw new Error("try " + ++tries); })`;
  const top = `let tries = 0; const keys = [], retry = { attempts: 3, delay: "5ms" };`;
  const { run, info } = await play(taskFile(top + callingEach(tools)));
  expect(info.output).toEqual({
    flaky: Array(3).fill(`${run.id}@2`),
    broken: "failed: try 3\n[It was tried 3 times.]",
    final: "failed: try 4",
    once: "failed: try 5",
  });
});

test.concurrent("the owner gets an error's stack, in their own files, and the model only its message", async () => {
  const model = script([{ tool: "look", args: {} }, giveUp]);
  const file = taskFile(
    `import { find } from "./crm.ts";
    const look = tool("look", "reversible", async () => (await find(7)).name);
    export default defineTask({ prompt: "Look.", model: "${model}", tools: [look] });`,
    {
      "crm.ts": `// A comment and a type, which the bundle lacks.\ntype Id = number;\n
        export async function find(id: Id) {
          await null;
          throw new Error("No customer " + id, { cause: new Error("HTTP 404") });
        }`,
    },
  );
  const { run, results } = await play(file);
  const thrownAt = placeOf(join(dirname(file), "crm.ts"), "throw");
  expect(results[0].text).toBe("No customer 7");
  for (const part of [thrownAt, placeOf(file, "find(7)"), "Caused by: Error: HTTP 404"])
    expect(results[0].stack).toContain(part);
  expect(JSON.stringify(await (await drover()).transcript(run.id))).not.toContain("crm.ts");
  expect((await cli(["log", run.id])).stdout).toContain(thrownAt);
});

test.concurrent("a cancellation reaches the handler's signal, and ends all that it has started", async () => {
  const [child, detached, told] = [hold(), hold(), join(scratch(), "told")];
  const run = await start(
    taskFile(
      callingEach(`tool("works", "compensable", (_, { signal }) => new Promise(() => {
        signal.onabort = () => fs.writeFileSync("${told}", signal.reason.name);
        spawn("sh", ["-c", "${child.command}"]);
        spawn("sh", ["-c", "${detached.command}"], { detached: true });
      }))`),
    ),
  );
  await Promise.all([child.reached(), detached.reached()]);
  await run.cancel();
  await Promise.all([child.gone(), detached.gone()]);
  expect(readFileSync(told, "utf8")).toBe("AbortError");
  expect((await stepsOf(run)).at(-2).outcome).toMatchObject({ fate: "unknown" });
});

test.concurrent("a file whose top level misbehaves on a worker fails the step that needs it", async () => {
  const flag = join(scratch(), "flag");
  const { info } = await play(
    taskFile(`
      if (globalThis.process?.argv[1]?.includes("tool-process")) process.exit(1);
      const note = tool("note", "irreversible", () => fs.writeFileSync("${flag}", ""));
      export const child = defineTask({ run: async () => {} });
      export default defineTask({ tools: [note], output: z.any(),
        run: (task) => Promise.all([outcome(task.call(note, {})), outcome(task.spawn(child))]) });`),
  );
  expect(info.output).toEqual(Array(2).fill(expect.stringMatching(/^failed: .*could not be loaded.*process\.exit/)));
  expect(existsSync(flag)).toBe(false);
});

describe("secrets", () => {
  test.concurrent("reach a tool, also a sub-task's, and no sandbox, trace, log or history", async () => {
    const model = script([plan(), bash("printenv CRM_TOKEN | base64; env"), { tool: "show", args: {} }, giveUp]);
    const { run, info } = await play(
      taskFile(`
        const show = tool("show", "reversible", (_, { env }) => (console.log("using", env.CRM_TOKEN),
          { [env.CRM_TOKEN]: env.CRM_TOKEN.length, names: Object.keys(env).sort(), same: process.env.CRM_TOKEN === env.CRM_TOKEN,
            own: Object.keys(process.env).filter((name) => /^(DROVER|TEMPORAL)_/.test(name)) }));
        const fails = tool("fails", "reversible", (_, { env }) => { throw new Error("x".repeat(14_992) + env.CRM_TOKEN + "x".repeat(30_000)); });
        export const agent = defineTask({ prompt: "Go.", model: "${model}", tools: [show] });
        export default defineTask({
          secrets: ["CRM_TOKEN"], grants: { env: ["REGION_NAME"] }, tools: [show, fails], output: z.any(),
          async run(task) {
            await outcome(task.call(fails, {}));
            const more = [{ secrets: ["OTHER_TOKEN"] }, { grants: { env: ["CRM_TOKEN"] } }];
            const refused = await Promise.all(more.map((each) => outcome(task.spawn({ prompt: "Go.", ...each }))));
            return [await task.call(show, {}), (await task.bash("printenv CRM_TOKEN")).exitCode, refused, (await task.subtask(agent)).id];
          },
        });`),
    );
    const [shown, exitCode, refused, id] = info.output;
    expect(shown).toEqual({ "[$CRM_TOKEN]": TOKEN.length, names: ["CRM_TOKEN", "REGION_NAME"], same: true, own: [] });
    expect(exitCode).toBe(1);
    expect(refused).toEqual([expect.stringMatching(/secrets: OTHER_TOKEN/), expect.stringMatching(/env: CRM_TOKEN/)]);

    const childs = await stepsOf(await (await drover()).get(id));
    const outcomeOf = (tool: string) => childs.find(({ intent }) => intent.tool === tool).outcome;
    expect(outcomeOf("bash").stdout).toMatch(/REGION_NAME=north/);
    expect(outcomeOf("bash").stdout).not.toMatch(/CRM_TOKEN/);
    expect(outcomeOf("show").value).toEqual(shown);
    const readLog = () => readFileSync(join(sharedEnv.DROVER_HOME, "logs", "worker.log"), "utf8");
    await eventually(() => readLog().includes('"text":"using [$CRM_TOKEN]\\n"'));
    const everything = JSON.stringify([childs, await stepsOf(run), await temporal.historyText(run.id), readLog()]);
    for (const form of [TOKEN.slice(0, 8), btoa(TOKEN).slice(0, 12)]) expect(everything).not.toContain(form);
  });

  test.concurrent("go to a fork, and to the compensation of a run that has ended", async () => {
    const seen = join(scratch({ seen: "" }), "seen");
    const note = (what: string) => `fs.appendFileSync("${seen}", "${what} " + env.CRM_TOKEN + "\\n")`;
    const tools = `tool("book", "compensable", (_, { env }) => ${note("book")}, { compensate: (_, __, { env }) => ${note("undo")} })`;
    const { run } = await play(taskFile(callingEach(tools, `secrets: ["CRM_TOKEN"],`)));
    await run.revert(1);
    const [branch] = await run.fork({ at: 1 });
    await branch.result();
    await expect(run.grant({ env: ["CRM_TOKEN"] })).rejects.toThrow(/CRM_TOKEN is among the task's secrets/);
    await run.cancel();
    expect(readFileSync(seen, "utf8")).toBe(`book ${TOKEN}\nundo ${TOKEN}\nbook ${TOKEN}\n`);
  });

  test.concurrent("go to a schedule's runs, to a follow-up, and to the forks that a meta-agent makes", async () => {
    const turns = [{ tool: "size", args: {} }, giveUp];
    const task = await loadTask(
      taskFile(`export default defineTask({ prompt: "Go.", model: "${script([turns, turns])}", secrets: ["CRM_TOKEN"],
        tools: [tool("size", "reversible", (_, { env }) => env.CRM_TOKEN.length)] });`),
    );
    const client = await drover();
    const schedules = await client.schedules();
    await schedules.create("secret", task, { cron: "0 0 1 1 *", workspace: scratch() });
    await schedules.trigger("secret");
    const run = await client.get(
      await eventually(async () => (await schedules.list()).find(({ name }) => name === "secret").lastRun),
    );
    await run.result();
    await schedules.delete("secret");
    const meta = await client.startMetaAgent("best-of", { runs: [run.id], input: { at: 1, count: 2 } });
    await meta.result();
    await run.continue("Again.");
    await run.result();
    const forks = (await run.family()).filter(({ id }) => id !== run.id && id !== meta.id);
    const sizes = async ({ id }) =>
      (await stepsOf(await client.get(id))).flatMap(({ kind, intent, outcome }) =>
        kind === "tool" && intent.tool === "size" ? outcome.text : [],
      );
    expect(await Promise.all([run, ...forks].map(sizes))).toEqual([["16", "16"], ["16"], ["16"]]);
  });

  test.concurrent.each([
    [{ secrets: ["NOT_SET_ANYWHERE"] }, /NOT_SET_ANYWHERE, which is not set/],
    [{ secrets: ["CRM_TOKEN"], grants: { env: ["CRM_TOKEN"] } }, /Take it out of grants\.env/],
    [{ secrets: ["DROVER_DATABASE_URL"] }, /Drover's own credentials/],
    [{ secrets: ["CRM_TOKEN=abc"] }, /a variable's name only/],
  ])("%j is refused", async (fields, message) => {
    const task = { prompt: "Go.", model: script([giveUp]), ...fields };
    await expect((await drover()).start(task, { workspace: scratch() })).rejects.toThrow(message);
  });
});

test.concurrent.each([
  [`"irreversible", () => {}, { retry: { attempts: 2 } }`, /only a "reversible" tool can have `retry`/],
  [`"reversible", () => {}, { retry: { attemps: 2 } }`, /did you mean "attempts"/],
  [`"reversible", () => {}, { timeout: "soon" }`, /Tool t: timeout: expected a duration/],
])("a bad policy is refused: %s", async (rest, message) => {
  await expect(loadTask(taskFile(`tool("t", ${rest});`))).rejects.toThrow(message);
});
