import { join } from "node:path";
import { fileURLToPath } from "node:url";
import { execa } from "execa";
import { ensureStack } from "../../client/stack/index.ts";
import { readState } from "../../client/stack/state.ts";
import { stopStack } from "../../client/stack/stop.ts";
import { readSettings } from "../../store/settings/settings.ts";
import { eventually, useDrover } from "../support/drover.ts";
import { scratch, sharedEnv } from "../support/shared-stack.ts";
import { logOf } from "./support.ts";

const home = join(scratch(), "home");
const env = { ...sharedEnv, DROVER_HOME: home };
const { drover } = useDrover(env);
beforeEach(() => ensureStack(readSettings(env)));
afterAll(() => stopStack(readSettings(env)));

const node = (path, ...args) =>
  execa(process.execPath, [fileURLToPath(new URL(path, import.meta.url)), ...args], { env, reject: false });

test("20 writers make 50 increments each while they and Postgres are killed: exactly 1,000", async () => {
  const state = await (await drover()).state("counter");
  await state.define({ fields: { count: { schema: { type: "integer" } } } });
  const launch = (name) => node("writer.mjs", String(name));
  const writers = [0, 1, 2, 3].map(launch);
  const passed = (count) => eventually(async () => (await state.get("count").catch(() => ({}))).value >= count);
  const restart = async (index) => {
    writers[index].kill("SIGKILL");
    await writers[index];
    writers[index] = launch(index);
  };
  try {
    await passed(100);
    await Promise.all([restart(0), restart(1)]);
    await passed(400);
    process.kill(readState(home).parts.postgres.pid, "SIGKILL");
    await passed(700);
    await restart(2);
    expect(await Promise.all(writers)).toMatchObject(Array(4).fill({ exitCode: 0 }));
  } finally {
    for (const writer of writers) writer.kill("SIGKILL");
  }

  expect(await state.get("count")).toEqual({ value: 1000, version: 1000 });
  const log = await logOf(state);
  expect(log.map(({ position }) => position)).toEqual(log.map((_, index) => index + 1));
  const writes = log.filter(({ version }) => version !== null);
  expect(writes.map(({ oldVersion, version, value }) => [oldVersion, version, value])).toEqual(
    Array.from({ length: 1000 }, (_, index) => [index, index + 1, index + 1]),
  );
  const actors = [...new Set(writes.map(({ actor }) => actor))];
  expect(actors.map((name) => writes.filter(({ actor }) => actor === name).length)).toEqual(Array(20).fill(50));
  expect(log.some(({ refusal }) => refusal === "conflict")).toBe(true);
});

test("the support ticket example: the CRM gets one refund, although the worker is killed", async () => {
  const worker = readState(home).parts.worker.pid;
  const { stdout, stderr } = await node("../../examples/support-ticket/run.mjs");
  expect(stderr).toBe("");
  expect(stdout).toMatch(/held, and approved[^]*send_refund: The outcome is unknown[^]*Refunds in the CRM: 1$/);
  expect(stdout.match(/^\w+: verified$/gm)).toHaveLength(3);
  expect(stdout).not.toContain("customer@example.com");
  expect(readState(home).parts.worker.pid).not.toBe(worker);
});
