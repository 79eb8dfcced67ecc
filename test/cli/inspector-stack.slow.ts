// A home of its own, with the shared stack's servers as outside ones.
import { once } from "node:events";
import { chmodSync, readFileSync } from "node:fs";
import { request } from "node:http";
import { createServer } from "node:net";
import { join } from "node:path";
import { text } from "node:stream/consumers";
import { execa } from "execa";
import { directoryId, prepareHome, replaceJson } from "../../client/stack/home.ts";
import { InspectorListener } from "../../client/stack/parts/inspector.ts";
import { readState } from "../../client/stack/state.ts";
import { stopStack } from "../../client/stack/stop.ts";
import { inspectorAddressPath, inspectorLink, inspectorOrigin, readOwnPorts } from "../../store/settings/addresses.ts";
import { Credentials } from "../../store/settings/credentials.ts";
import { readSettings } from "../../store/settings/settings.ts";
import { byTurn, cli, cliJson, eventually, giveUp, KEYS, useModelServers } from "../support/drover.ts";
import { openSharedStore, scratch, sharedEnv } from "../support/shared-stack.ts";

const env: NodeJS.ProcessEnv = { DROVER_HOME: join(scratch(), "home") };
const OLD_TOKEN = "old".repeat(11);
const serve = useModelServers();
let status;
let link: URL;

beforeAll(async () => {
  const { database } = await openSharedStore();
  await database.run("create database inspector");
  await database.close();
  env.DROVER_DATABASE_URL = database.url.replace("/postgres?", "/inspector?");
  env.DROVER_LOCAL_WORKER = "true";
  env.TEMPORAL_ADDRESS = readState(sharedEnv.DROVER_HOME).temporal.address;

  // As if the home had been up before, on a port that something else has taken since.
  const squatter = createServer().listen(0, "127.0.0.1");
  await once(squatter, "listening");
  prepareHome(env.DROVER_HOME);
  const address = { homeId: directoryId(env.DROVER_HOME), port: squatter.address().port, token: OLD_TOKEN };
  replaceJson(inspectorAddressPath(env.DROVER_HOME), address);
  status = await cliJson(["up"], { env }).finally(() => squatter.close());
  if (!status.inspector) throw new Error(JSON.stringify(status));
  link = new URL(status.inspector);
});
afterAll(() => stopStack(readSettings(env)));

/** Not `fetch`, which sets Host itself. Each call has a connection of its own. */
async function ask(path, { body, token = link.searchParams.get("token"), ...headers } = {}) {
  const authorization = token && { authorization: `Bearer ${token}` };
  const options = { method: body ? "POST" : "GET", headers: { ...authorization, ...headers }, agent: false };
  const [response] = await once(
    request(new URL(path, inspectorOrigin(env.DROVER_HOME)), options).end(JSON.stringify(body)),
    "response",
  );
  return { status: response.statusCode, headers: response.headers, text: await text(response) };
}

async function inspectorPids() {
  const args = ["-P", `${status.supervisor.pid}`, "-f", "inspector/main.js"];
  return (await execa("pgrep", args, { reject: false, lines: true })).stdout.map(Number);
}

test("its process starts at the first request, and again after it has died", async () => {
  expect(await inspectorPids()).toEqual([]);
  expect(await ask("/api/runs")).toMatchObject({ status: 200, text: "[]" });
  const [pid] = await inspectorPids();
  process.kill(pid, "SIGKILL");
  await eventually(() => ask("/api/runs").catch(() => undefined));
  expect(await inspectorPids()).toEqual([expect.any(Number)]);
});

test("a request without the token, or under another Host or Origin, is refused", async () => {
  const cancel = { body: { type: "cancel" } };
  const statuses = async (...requests) => (await Promise.all(requests)).map((answer) => answer.status);
  expect(
    await statuses(
      ask("/", { token: null }),
      ask("/api/runs", { token: null }),
      ask(`/api/runs${link.search}`, { token: null }),
      ask("/api/updates", { token: "wrong" }),
      ask("/api/runs/last/actions", { ...cancel, token: null }),
      ask("/api/visits", { body: { keys: {} }, token: null }),
      ask("/admit", { body: {} }),
    ),
  ).toEqual(Array(7).fill(401));
  expect(
    await statuses(
      ask(`/${link.search}`, { host: `rebound.invalid:${link.port}` }),
      ask("/api/runs", { origin: "http://127.0.0.1:1" }),
      ask("/api/runs/last/actions", { ...cancel, origin: "null" }),
    ),
  ).toEqual([403, 403, 403]);
  expect(await ask("/runs/a?from=b", { host: `localhost:${link.port}`, "sec-fetch-site": "none" })).toMatchObject({
    status: 307,
    headers: { location: `${link.origin}/runs/a?from=b` },
  });

  const page = await ask(`/${link.search}`);
  expect(page.status).toBe(200);
  expect(page.headers["content-security-policy"]).toMatch(/default-src 'none'.*frame-ancestors 'none'/);
  expect(readOwnPorts(env.DROVER_HOME)).toContain(Number(link.port));
});

test("`ui` prints the link, opens it with a ticket that works once, and lends the shell's keys", async () => {
  const { task } = await serve(byTurn([giveUp]));
  const file = JSON.stringify({ prompt: "Try.", model: task.model, modelOptions: task.modelOptions });
  const cwd = scratch({ "task.json": file, browser: '#!/bin/sh\necho "$1" > opened\n', opened: "" });
  chmodSync(join(cwd, "browser"), 0o755);
  const { id } = await cliJson(["run", "--task", "task.json"], { cwd, env: { ...env, ...KEYS } });
  const fork = () => ask(`/api/runs/${id}/actions`, { body: { type: "fork", at: 1 } });
  await eventually(async () => (await new Credentials(env.DROVER_HOME).load(id)) === undefined);
  expect((await fork()).text).toMatch(/ANTHROPIC_API_KEY.*drover ui/);

  const { stdout } = await cli(["ui", `${id}@1`], { cwd, env: { ...env, ...KEYS, BROWSER: join(cwd, "browser") } });
  expect(stdout).toBe(`${link.origin}/runs/${id}/steps/1${link.search}`);
  const opened = new URL(await eventually(() => readFileSync(join(cwd, "opened"), "utf8")));
  expect([...opened.searchParams.keys()]).toEqual(["ticket"]);
  const admit = () => ask("/admit", { body: Object.fromEntries(opened.searchParams), token: null });
  expect(JSON.parse((await admit()).text).token).toBe(link.searchParams.get("token"));
  expect((await admit()).status).toBe(401);
  expect((await fork()).status).toBe(200);
});

test("the port outlasts a restart, and the token and the origin do not", async () => {
  expect((await ask("/api/runs", { token: OLD_TOKEN })).status).toBe(401);
  const lasting = inspectorOrigin(env.DROVER_HOME);
  await stopStack(readSettings(env));
  await expect(ask("/")).rejects.toThrow(/ECONNREFUSED/);
  // All that the next supervisor does for it.
  const listener = new InspectorListener(readSettings(env), {});
  await listener.open();
  listener.refresh();
  listener.close();
  const next = new URL(inspectorLink(env.DROVER_HOME));
  expect(inspectorOrigin(env.DROVER_HOME)).toBe(lasting);
  expect(next.origin).not.toBe(link.origin);
  expect(next.search).not.toBe(link.search);
});
