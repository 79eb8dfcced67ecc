import { readFileSync } from "node:fs";
import { join } from "node:path";
import { connect, type Drover, loadTask } from "../../client/index.ts";
import { ensureStack } from "../../client/stack/index.ts";
import { readState } from "../../client/stack/state.ts";
import { stopStack } from "../../client/stack/stop.ts";
import { readSettings } from "../../store/settings/settings.ts";
import { bash, hold, script, useDrover } from "../support/drover.ts";
import { startWorker } from "../support/fleet.ts";
import { scratch, sharedEnv } from "../support/shared-stack.ts";
import { placeOf, taskFile } from "../support/task-file.ts";

// These hold up a worker's workflow thread, or kill it, so they have a stack of their own.
const env = { DROVER_HOME: join(scratch(), "home") };
const { drover } = useDrover(env);
const settings = readSettings({ ...sharedEnv, ...env });
afterAll(() => stopStack(settings));

const start = async (file: string, client?: Drover) =>
  (client ?? (await drover())).start(await loadTask(file), { workspace: scratch() });
const workerPid = async () => (await drover(), readState(env.DROVER_HOME).parts.worker.pid);

/** Runs a function that does this, with a child, beside another run. */
async function expectFailsAlone(client: Drover, fault: string, summary: RegExp) {
  const [childs, bystanders] = [hold(), hold()];
  const bystander = await start(
    taskFile(`export default defineTask({ async run(task) { await task.bash("${bystanders.command}"); } });`),
    client,
  );
  const file = taskFile(`export default defineTask({ async run(task) {
    await task.spawn({ prompt: "Wait.", model: "${script([bash(childs.command)])}" });
    ${fault}
    await task.bash("true");
  } });`);
  const run = await start(file, client);
  const info = await run.result();
  expect(info).toMatchObject({ status: "failed", summary: expect.stringMatching(summary) });

  await bystanders.release();
  const [child] = await run.family();
  const statuses = [await bystander.result(), await (await client.get(child.id)).result()];
  expect(statuses.map(({ status }) => status)).toEqual(["unchanged", "cancelled"]);
  return { run, namesLine: info.summary.includes(placeOf(file, fault)) };
}

test.each([
  ["a loop that never awaits", "while (true) {}", /25 million turns|3 seconds/],
  ["a loop of resolved promises", "while (true) await Promise.resolve();", /3 seconds/],
  ["a chain of them that nobody awaits", "const spin = () => Promise.resolve().then(spin); spin();", /3 seconds/],
  ["an unhandled rejection", "void Promise.reject(new Error('nobody waits'));", /nothing awaits: nobody waits/],
])("%s fails its run alone", async (name, fault, summary) => {
  const pid = await workerPid();
  const { run, namesLine } = await expectFailsAlone(await drover(), fault, summary);
  expect([namesLine, await workerPid()]).toEqual([true, pid]);
  if (name === "an unhandled rejection") expect(await run.replay()).toMatchObject({ passed: true });
});

test("a function with a long journal catches up in several goes", async () => {
  const run = await start(
    taskFile(`export default defineTask({ output: z.number(), async run(task) {
      let count = 0;
      while (count < 205) count += 1 + (await task.messages()).length;
      return count;
    } });`),
  );
  await run.result();
  const [branch] = await run.fork({ at: 204 });
  expect((await branch.result()).output).toBe(205);
  expect(await branch.replay()).toMatchObject({ passed: true });
});

test("a handler that spins dies with its worker, as does what it started, and its output never breaks the log", async () => {
  const [child, detached] = [hold(), hold()];
  const pidFile = join(scratch(), "pid");
  const run = await start(
    taskFile(`
      const noisy = tool("noisy", "reversible", () => { process.stdout.write("half a line {"); console.error("x".repeat(1e6)); });
      const spins = tool("spins", "irreversible", async () => {
        fs.writeFileSync("${pidFile}", String(process.pid));
        spawn("sh", ["-c", "${detached.command}"], { detached: true });
        await wait(1);
        spawn("sh", ["-c", "${child.command}"]);
        for (;;);
      });
      export default defineTask({ tools: [noisy, spins], output: z.string(),
        run: async (task) => (await task.call(noisy, {}), outcome(task.call(spins, {}))) });`),
  );
  await Promise.all([child.reached(), detached.reached()]);
  process.kill(await workerPid(), "SIGKILL");
  await Promise.all([child.gone(), detached.gone()]);
  expect((await run.result()).output).toMatch(/^unknown: /);
  expect(() => process.kill(Number(readFileSync(pidFile, "utf8")), 0)).toThrow(/ESRCH/);

  const lines = readFileSync(join(env.DROVER_HOME, "logs", "worker.log"), "utf8").split("\n");
  const printed = lines.filter((line) => /half a line|xxxx/.test(line)).map((line) => JSON.parse(line));
  expect(printed[0]).toMatchObject({
    runId: run.id,
    seq: 2,
    isCut: true,
    text: expect.stringContaining("half a line {"),
  });
});

describe("on an outside worker", () => {
  let worker;
  let client;
  beforeAll(async () => {
    const { databaseUrl, temporal } = await ensureStack(settings);
    const servers = {
      DROVER_DATABASE_URL: databaseUrl,
      TEMPORAL_ADDRESS: temporal.address,
      DROVER_BLOBS: settings.blobDirectory,
      DROVER_TASK_QUEUE: "outside",
    };
    const variables = {
      NAMED: "named-7c41",
      UNNAMED: "unnamed-90ab",
      ANTHROPIC_API_KEY: "key-5e2d",
      CLOUD_REGION: "north",
    };
    worker = await startWorker({
      ...servers,
      ...variables,
      DROVER_SHARED_VARIABLES: "NAMED,UNNAMED",
      DROVER_GRANT_CEILING: join(scratch({ ceiling: "{}" }), "ceiling"),
      NODE_OPTIONS: "--max-old-space-size=300",
    });
    client = await connect({ env: { ...sharedEnv, ...servers, DROVER_HOME: join(scratch(), "home") } });
  });
  afterAll(() => Promise.all([client.close(), (worker.child.kill("SIGKILL"), worker.child)]));
  const play = async (source: string) => (await start(taskFile(source), client)).result();

  test("a tool gets the shared variables that its task names, whatever the ceiling, and none of Drover's", async () => {
    const withSecret = (name: string) => `
      const names = ["NAMED", "UNNAMED", "ANTHROPIC_API_KEY", "DROVER_DATABASE_URL", "CLOUD_REGION"];
      const look = tool("look", "reversible", (_, { env }) => [env, names.filter((name) => name in process.env)]);
      export default defineTask({ tools: [look], secrets: ["${name}"], output: z.any(), run: (task) => task.call(look, {}) });`;
    expect((await play(withSecret("NAMED"))).output).toEqual([{ NAMED: "[$NAMED]" }, ["NAMED", "CLOUD_REGION"]]);
    expect(await play(withSecret("CLOUD_REGION"))).toMatchObject({
      status: "paused",
      summary: expect.stringMatching(/CLOUD_REGION.*DROVER_SHARED_VARIABLES/),
    });
  });

  // Together, because a worker that has just lost its thread needs to see the search stall only once.
  test("a function that fills the workflow thread's memory fails its run alone, and so does an endless search", async () => {
    const info = await play(
      "export default defineTask({ async run() { for (const all = []; ; ) all.push(new Array(1e5).fill(0.5)); } });",
    );
    expect(info).toMatchObject({ status: "failed", summary: expect.stringMatching(/too much memory/) });
    await expectFailsAlone(client, "/(a+)+\\1$/.test('a'.repeat(60) + 'b');", /went on for too long/);
    expect(worker.child.exitCode).toBe(null);
  });
});
