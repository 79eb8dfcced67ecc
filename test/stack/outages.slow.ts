// What a user sees when the stack dies, is stopped or is not needed.
import { once } from "node:events";
import { rmSync } from "node:fs";
import { get } from "node:http";
import { join } from "node:path";
import { setTimeout as sleep } from "node:timers/promises";
import { jest } from "@jest/globals";
import { Connection, WorkflowClient } from "@temporalio/client";
import { connect } from "../../client/index.ts";
import { isAlive, killIfPresent } from "../../client/stack/processes.ts";
import { readState } from "../../client/stack/state.ts";
import { stopStack } from "../../client/stack/stop.ts";
import { inspectorLink } from "../../store/settings/addresses.ts";
import { bash, cli, cliJson, eventually, giveUp, hold, plan, script, useDrover, wrapUp } from "../support/drover.ts";
import { scratch, sharedEnv } from "../support/shared-stack.ts";

const home = join(scratch(), "home");
const env = { DROVER_HOME: home };
const { drover, play } = useDrover(env);
afterAll(() => stopStack({ home }));

const processes = () => ({ supervisor: readState(home).supervisor, ...readState(home).parts });

async function kill(...names) {
  const victims = names.map((name) => processes()[name]);
  for (const { pid } of victims) process.kill(pid, "SIGKILL");
  await eventually(() => !victims.some(isAlive));
}

async function askInspector(path) {
  const link = new URL(inspectorLink(home));
  const headers = { host: link.host, authorization: `Bearer ${link.searchParams.get("token")}` };
  const [response] = await once(get({ host: "127.0.0.1", port: link.port, path, headers, agent: false }), "response");
  return response.on("error", () => {});
}

/** `drover run`, attached, in the middle of a command. */
async function attachedRun() {
  const held = hold();
  const model = script([[plan(), bash(held.command)], wrapUp]);
  const command = cli(["run", "Do it.", "--model", model, "--check", "test -f done"], { env });
  let said = "";
  command.stderr.on("data", (chunk) => (said += chunk));
  await held.reached();
  return {
    says: (pattern) => eventually(() => pattern.test(said)),
    end() {
      const releasing = setInterval(() => held.pids().forEach((pid) => killIfPresent(pid, "SIGTERM")), 200);
      return command.finally(() => clearInterval(releasing));
    },
  };
}

test("an attached run repairs a stack whose supervisor and worker were killed, and goes on", async () => {
  const run = await attachedRun();
  await kill("supervisor", "worker");
  await run.says(/has died\. Starting it again/);
  expect(await run.end()).toMatchObject({ exitCode: 0, stdout: expect.stringMatching(/^verified/m) });
});

test("`down` is undone by no follower, no reader and no old connection, and each says what waits", async () => {
  const [run, sdk] = [await attachedRun(), await drover()];
  await cli(["down"], { env });
  await run.says(/was stopped\. `drover up`/);
  await expect(play({ turns: [giveUp] })).rejects.toThrow(/was stopped/);
  // Time for the follower to look again, twice.
  await sleep(2200);
  expect(Object.values(processes()).filter(isAlive)).toEqual([]);

  const [{ id }] = await cliJson(["list"], { env });
  for (const args of [["show"], ["log"], ["diff"], ["ui", "--no-open"]]) {
    const { exitCode, stderr } = await cli([...args, id], { env });
    expect([exitCode, stderr]).toEqual([0, "No worker is running for 1 open run. `drover up` starts one."]);
  }
  expect((await askInspector(`/api/runs/${id}`)).statusCode).toBe(200);
  await run.says(/has no worker\. `drover up`/);
  expect(await cliJson(["status"], { env })).toMatchObject({ running: false, workers: [] });

  // A reading command that needs the worker after all starts it.
  expect((await cli(["exec", id, "--", "echo", "here"], { env })).stdout).toBe("here");
  expect((await run.end()).exitCode).toBe(0);
  expect((await (await sdk.get(id)).info()).status).toBe("verified");
});

test("an open inspector repairs the stack, and so does a reader of the SDK's events after a crash of all", async () => {
  const updates = await askInspector("/api/updates");
  await once(updates, "data");
  await kill("supervisor");
  await eventually(() => isAlive(processes().supervisor) && processes().worker?.ready);
  updates.destroy();

  const said = [];
  await using sdk = await connect({ env: { ...sharedEnv, ...env }, onProgress: (message) => said.push(message) });
  const [{ id }] = await sdk.list();
  const run = await sdk.get(id);
  await kill("supervisor", "worker", "temporal", "postgres");
  const events = sdk.events({ after: "start" });
  expect((await events.next()).value).toMatchObject({ step: { seq: 0 } });
  await events.return();
  expect(said).toContainEqual(expect.stringMatching(/has died/));
  const [fork] = await run.fork({ at: 1, model: script([giveUp]) });
  expect((await fork.result()).status).toBe("gave_up");
});

test("a follower of outside servers says which of them it waits for, and goes on when they are back", async () => {
  const { run } = await play({ limits: { steps: 1 }, turns: [plan(), wrapUp] });
  const { postgres, temporal } = await cliJson(["status"], { env });
  const servers = { DROVER_DATABASE_URL: postgres.url, TEMPORAL_ADDRESS: temporal.address };
  const outsider = { ...sharedEnv, ...servers, DROVER_HOME: scratch(), DROVER_BLOBS: join(home, "blobs") };
  const said = [];
  await using sdk = await connect({ env: outsider, onProgress: (message) => said.push(message) });
  const result = (await sdk.get(run.id)).result({ until: "ended" });
  const says = (pattern) => eventually(() => pattern.test(said.at(-1)));
  await kill("supervisor", "temporal");
  await says(/Waiting for Temporal at/);
  await kill("postgres");
  await says(/Waiting for Postgres/);
  await cli(["up"], { env });
  await says(/Going on/);
  await run.cancel();
  expect((await result).status).toBe("cancelled");
});

test("a fork that Temporal fails to start is no failure, and a worker starts it", async () => {
  const said = [];
  await using sdk = await connect({ env: { ...sharedEnv, ...env }, onProgress: (message) => said.push(message) });
  const { id } = (await play({ turns: [giveUp] })).run;
  const busy = Object.assign(new Error(), { code: 8, details: "busy" });
  jest.spyOn(WorkflowClient.prototype, "execute").mockRejectedValueOnce(busy);
  const [fork] = await (await sdk.get(id)).fork({ at: 1, model: script([giveUp]) });
  expect(said).toContainEqual(expect.stringMatching(/is stored.*Temporal failed \(busy\)/));
  expect((await fork.result()).status).toBe("gave_up");
});

test("Ctrl-C ends a wait for a stack that is down, and so does the deletion of its home", async () => {
  const { run } = await play({ limits: { steps: 1 }, turns: [plan(), wrapUp] });
  const interrupt = new AbortController();
  const [interrupted, orphaned] = [interrupt.signal, undefined].map((signal) =>
    run.result({ until: "ended", signal }).catch((error) => error),
  );
  await stopStack({ home });
  interrupt.abort();
  expect((await interrupted).name).toBe("AbortError");
  rmSync(home, { recursive: true });
  expect((await orphaned).message).toMatch(/has been deleted/);
});

test("a run that ends just before `down` can be replayed after Temporal has forgotten it", async () => {
  const { id } = await cliJson(["run", "Do it.", "--model", script([[plan()], wrapUp]), "--check", "true"], { env });
  const connection = await Connection.connect({ address: readState(home).temporal.address });
  const query = `WorkflowId = '${id}' and ExecutionStatus = 'Completed'`;
  await eventually(async () => (await new WorkflowClient({ connection }).count(query)).count);
  await connection.close();
  await cli(["down"], { env });
  rmSync(join(home, "temporal"), { recursive: true });
  expect(await cliJson(["replay", id], { env })).toMatchObject({ passed: true, histories: 1 });
});
