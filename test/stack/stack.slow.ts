// Real Temporal and Postgres under a copy of the build whose worker is a stand-in, so that tests can break it.
import * as fs from "node:fs";
import { createServer } from "node:net";
import { tmpdir } from "node:os";
import { join, resolve } from "node:path";
import { setTimeout as sleep } from "node:timers/promises";
import { Client, Connection } from "@temporalio/client";
import { execa } from "execa";
import pg from "pg";
import { currentBuild } from "../../client/stack/build.ts";
import { diagnose } from "../../client/stack/diagnose.ts";
import { identify, isAlive } from "../../client/stack/processes.ts";
import { readState } from "../../client/stack/state.ts";
import { stackStatus } from "../../client/stack/status.ts";
import { stopStack } from "../../client/stack/stop.ts";
import { readSettings } from "../../store/settings/settings.ts";

const WORKER = `
  if (process.argv.includes("--probe")) console.log(JSON.stringify({ ok: true, backend: "overlay", landlockAbi: 6 }));
  else { process.send("ready"); setInterval(() => {}, 1000); }`;
const BROKEN_WORKER = `throw new Error("the worker is broken");`;
const COMMAND = `
  import { diagnose } from "./dist/client/stack/diagnose.js";
  import { ensureStack } from "./dist/client/stack/index.js";
  import { stackStatus } from "./dist/client/stack/status.js";
  import { stopStack } from "./dist/client/stack/stop.js";
  import { readSettings } from "./dist/store/settings/settings.js";
  const stack = { diagnose, ensureStack, stackStatus, stopStack };
  const result = await stack[process.argv[2]](readSettings(process.env)).catch((e) => ({ [e.name]: e.message }));
  console.log(JSON.stringify(result));
  if (process.argv[3] === "--interrupt") process.kill(0, "SIGINT");`;

const root = fs.mkdtempSync(join(tmpdir(), "drover-stack-"));
const home = join(root, `a "home", é 家 %20?#$x ${"long".repeat(25)}`);
const settings = readSettings({ DROVER_HOME: home });
const homes = [home];
const installWorker = (source) => fs.writeFileSync(join(root, "dist/worker.js"), source);

function newHome(name) {
  homes.push(join(root, name));
  return join(root, name);
}

async function command(name, env = {}, ...args) {
  const { stdout, stderr } = await execa(process.execPath, [join(root, "command.js"), name, ...args], {
    env: { DROVER_HOME: home, DROVER_DATABASE_URL: "", DROVER_BLOBS: "", TEMPORAL_ADDRESS: "", ...env },
    detached: true,
    reject: false,
  });
  expect(stderr).toBe("");
  return JSON.parse(stdout);
}

async function expectRefusedInContainer(name) {
  const container = ["--map-current-user", "--keep-caps", "--pid", "--fork", "--mount-proc", process.execPath];
  const env = { DROVER_HOME: home };
  const { stdout } = await execa("unshare", [...container, join(root, "command.js"), name], { env });
  expect(JSON.parse(stdout).RefusedError).toMatch(/is running in another container/);
}

function processes(of = home) {
  const { supervisor, parts } = readState(of);
  return { supervisor, ...parts };
}

/** Counts from the process table, so that a part which the stack has lost track of shows up. */
function census(of = home) {
  const found = fs.readdirSync("/proc").flatMap((pid) => {
    try {
      const line = fs.readFileSync(`/proc/${pid}/cmdline`, "utf8");
      if (line.includes(`${of}/postgres\0`)) return "postgres";
      if (line.includes("--guard")) return [];
      if (line.includes("start-dev") && fs.readlinkSync(`/proc/${pid}/cwd`).startsWith(of)) return "temporal";
      const ours = line.includes(root) && fs.readFileSync(`/proc/${pid}/environ`, "utf8").includes(`=${of}\0`);
      return (ours && /(worker|supervisor)\.js/.exec(line)?.[1]) || [];
    } catch {
      return [];
    }
  });
  return found.sort((a, b) => a.localeCompare(b));
}
const ONE_OF_EACH = ["postgres", "supervisor", "temporal", "worker"];

async function until(condition) {
  for (let tries = 0; !(await condition()); tries++) {
    if (tries > 1200) throw new Error(`Never came true: ${condition}`);
    await sleep(50);
  }
}

async function query(text) {
  const client = new pg.Client(stack.databaseUrl).on("error", () => {});
  await client.connect();
  try {
    return (await client.query(text)).rows;
  } finally {
    await client.end();
  }
}

async function withTemporal(use, address = stack.temporal.address) {
  const connection = await Connection.connect({ address });
  try {
    return await use(new Client({ connection }).workflow);
  } finally {
    await connection.close();
  }
}

async function expectDataKept(address) {
  expect(await query("select note from kept")).toEqual([{ note: "é家" }]);
  expect(await withTemporal((workflows) => workflows.getHandle("kept").describe(), address)).toMatchObject({
    status: { name: "RUNNING" },
  });
}

let stack;
let racers;

beforeAll(async () => {
  for (const path of [
    "dist/core",
    "dist/store",
    "dist/client/stack",
    "dist/client/files.js",
    "native",
    "package.json",
  ]) {
    fs.cpSync(path, join(root, path), { recursive: true });
  }
  fs.symlinkSync(resolve("node_modules"), join(root, "node_modules"));
  fs.writeFileSync(join(root, "command.js"), COMMAND);
  installWorker(WORKER);
  fs.mkdirSync(home, { mode: 0o755 });
  const env = { ANTHROPIC_API_KEY: "secret", NODE_OPTIONS: "--no-warnings", PGPORT: "1", NO_PROXY: "example.com" };
  racers = await Promise.all([1, 2, 3].map(() => command("ensureStack", env, "--interrupt")));
  [stack] = racers;
  if (!stack.databaseUrl) throw new Error(JSON.stringify(stack));
  await query("create table kept as select 'é家' as note");
  await withTemporal((workflows) => workflows.start("idle", { workflowId: "kept", taskQueue: "nobody" }));
}, 600_000);

afterAll(async () => {
  await Promise.all(homes.map((path) => stopStack(readSettings({ DROVER_HOME: path }))));
  fs.rmSync(root, { recursive: true });
});

test("commands that race, and are then interrupted, leave one stack", async () => {
  expect(racers).toEqual([stack, stack, stack]);
  await until(() => census().length <= 4);
  expect(census()).toEqual(ONE_OF_EACH);
  const { supervisor, temporal, postgres, worker } = processes();
  expect(await command("stackStatus")).toMatchObject({
    running: true,
    supervisor: { pid: supervisor.pid },
    temporal: { address: stack.temporal.address, ui: stack.temporalUi, pid: temporal.pid },
    postgres: { pid: postgres.pid },
    workers: [{ pid: worker.pid }],
    sandbox: { ok: true },
  });
  expect((await fetch(stack.temporalUi)).status).toBe(200);
});

test("Postgres is durable, private and unprivileged", async () => {
  const names = "'fsync', 'listen_addresses', 'server_encoding', 'unix_socket_permissions'";
  const rows = await query(`select setting from pg_settings where name in (${names}) order by name`);
  expect(rows.map((row) => row.setting)).toEqual(["on", "", "UTF8", "0700"]);
  for (const path of [home, new URL(stack.databaseUrl).searchParams.get("host")]) {
    expect(fs.statSync(path).mode & 0o777).toBe(0o700);
  }
  expect(fs.readFileSync(`/proc/${processes().postgres.pid}/status`, "utf8")).toMatch(/CapEff:\s0+\n/);
});

test("the user's PG variables do not redirect the local database", async () => {
  const env = { PGHOST: root, PGPORT: "1", PGUSER: "u", PGDATABASE: "d", PGSSLMODE: "require", PGOPTIONS: "-cbad=1" };
  const script = `const client = new (require("pg").Client)(process.argv[1]);
    client.connect().then(() => client.query("table kept")).then((r) => (console.log(r.rows[0].note), client.end()))`;
  expect((await execa(process.execPath, ["-e", script, stack.databaseUrl], { env })).stdout).toBe("é家");
});

test("no background process keeps the caller's keys, Node options or directory", () => {
  const environment = ({ pid }) => fs.readFileSync(`/proc/${pid}/environ`, "utf8");
  for (const part of Object.values(processes())) {
    expect(environment(part)).not.toMatch(/ANTHROPIC_API_KEY|NODE_OPTIONS|PGPORT/);
    expect(fs.readlinkSync(`/proc/${part.pid}/cwd`)).not.toBe(process.cwd());
  }
  expect(environment(processes().worker).split("\0")).toEqual(
    expect.arrayContaining([
      "NO_PROXY=example.com",
      `DROVER_DATABASE_URL=${stack.databaseUrl}`,
      `TEMPORAL_ADDRESS=${stack.temporal.address}`,
    ]),
  );
});

test.each(["worker", "temporal", "postgres"])("a killed %s comes back unasked, and alone", async (name) => {
  const before = processes();
  // A backend this busy does not notice that its postmaster has died.
  const busy = name === "postgres" && query("do $$ begin loop end loop; end $$").catch(() => "ended");
  if (busy) await until(async () => (await query("select from pg_stat_activity where query like 'do %'")).length);
  process.kill(before[name].pid, "SIGKILL");
  await until(() => processes()[name]?.ready && processes()[name].pid !== before[name].pid);
  await busy;
  expect({ ...processes(), [name]: before[name] }).toEqual(before);
  await expectDataKept();
});

test("a stack that is frozen and let go goes on", async () => {
  const before = processes();
  for (const { pid } of Object.values(before)) process.kill(pid, "SIGSTOP");
  await sleep(1100);
  for (const { pid } of Object.values(before)) process.kill(pid, "SIGCONT");
  expect(await command("ensureStack")).toEqual(stack);
  await expectDataKept();
  expect(processes()).toEqual(before);
});

test("a new build restarts the worker only, and a broken one is reported until it is mended", async () => {
  const before = processes();
  installWorker(BROKEN_WORKER);
  expect((await command("ensureStack")).RefusedError).toMatch(/The worker could not start[^]*the worker is broken/);
  installWorker(WORKER);
  expect(await command("ensureStack")).toEqual(stack);
  expect(isAlive(before.worker)).toBe(false);
  expect(fs.readFileSync(join(home, "logs/supervisor.log"), "utf8")).toMatch(/worker .* is restarted: .* build/);
  expect({ ...processes(), worker: before.worker }).toEqual(before);
});

test("the source and its build name the same build, or they would take turns to restart the worker", async () => {
  const script = `console.log((await import("./dist/client/stack/build.js")).currentBuild().id)`;
  expect((await execa(process.execPath, ["--input-type=module", "-e", script])).stdout).toBe(currentBuild().id);
});

test("a log that grows large is cut back", async () => {
  const log = join(home, "logs/worker.log");
  // One small write passes the limit, so the cut cannot come in the middle of it.
  fs.truncateSync(log, 10 << 20);
  fs.appendFileSync(log, "newest");
  await until(() => fs.existsSync(`${log}.1`) && fs.statSync(`${log}.1`).size === 10 << 20);
  expect(fs.statSync(log).size).toBe(0);
  expect(fs.readFileSync(`${log}.1`, "utf8").slice(-6)).toBe("newest");
});

test("a command from another container can neither start a second stack on the home nor stop this one", async () => {
  const before = processes();
  for (const name of ["ensureStack", "stopStack", "stackStatus"]) await expectRefusedInContainer(name);
  expect(processes()).toEqual(before);
  await expectDataKept();
});

test("settings that differ from the running stack's are refused", async () => {
  expect((await command("ensureStack", { DROVER_DATABASE_URL: stack.databaseUrl })).UsageError).toMatch(
    /started without DROVER_DATABASE_URL\. Run `drover down`/,
  );
});

describe("with outside servers", () => {
  const outside = (path) => ({
    DROVER_HOME: path,
    DROVER_DATABASE_URL: stack.databaseUrl,
    TEMPORAL_ADDRESS: stack.temporal.address,
    DROVER_BLOBS: join(home, "blobs"),
    DROVER_LOCAL_WORKER: "true",
  });

  test("only a worker starts, and it stops when the home is deleted", async () => {
    const env = outside(newHome("outside"));
    expect(await command("ensureStack", env)).toEqual({ databaseUrl: stack.databaseUrl, temporal: stack.temporal });
    expect(census(env.DROVER_HOME)).toEqual(["supervisor", "worker"]);
    expect((await command("diagnose", env)).filter(({ name, ok }) => !ok && name !== "disk")).toEqual([]);
    // The supervisor may write a file again before it sees that its lock is gone.
    await until(async () => !(await execa("rm", ["-rf", env.DROVER_HOME], { reject: false })).failed);
    await until(() => census(env.DROVER_HOME).length === 0);
    expect(fs.existsSync(env.DROVER_HOME)).toBe(false);
  });

  test("a wrong database or namespace is named before anything starts", async () => {
    const env = { ...outside(newHome("wrong")), TEMPORAL_NAMESPACE: "absent" };
    env.DROVER_DATABASE_URL = stack.databaseUrl.replace("drover@", "drover:hunter2@").replace("/postgres?", "/absent?");
    const report = await command("diagnose", env);
    const detail = (check) => report.find(({ name, ok }) => name === check && !ok).detail;
    expect(detail("postgres")).toMatch(/DROVER_DATABASE_URL.*"absent" does not exist/);
    expect(detail("temporal")).toMatch(/namespace absent.*not found/);
    expect([detail("postgres"), detail("temporal")]).toContain((await command("ensureStack", env)).UsageError);
    expect(JSON.stringify(report)).not.toContain("hunter2");
    expect(census(env.DROVER_HOME)).toEqual([]);
  });
});

test("the parts outlive a killed supervisor, and the next command leaves no duplicate", async () => {
  process.kill(processes().supervisor.pid, "SIGKILL");
  for (const name of ["ensureStack", "stopStack"]) await expectRefusedInContainer(name);
  await expectDataKept();
  expect(await command("ensureStack")).toEqual(stack);
  expect(census()).toEqual(ONE_OF_EACH);
});

test("after a reboot, stale pids are not signalled and a taken port is given up", async () => {
  const before = Object.values(processes());
  for (const { pid } of before) process.kill(pid, "SIGKILL");
  await until(() => !before.some(isAlive));
  const bystander = execa("sleep", ["600"], { reject: false });
  const squatter = createServer().listen(Number(stack.temporal.address.split(":")[1]), "127.0.0.1");
  try {
    const rewrite = (path, edit) => fs.writeFileSync(join(home, path), edit(fs.readFileSync(join(home, path), "utf8")));
    rewrite("stack/state.json", (text) => text.replaceAll(/"pid":\d+/g, `"pid":${bystander.pid}`));
    rewrite("postgres/postmaster.pid", (text) => text.replace(/^\d+/, `${bystander.pid}`));
    const lock = join(home, "stack/lock");
    const [entry] = fs.readdirSync(lock);
    fs.renameSync(join(lock, entry), join(lock, entry.replace(/^\d+/, `${bystander.pid}`)));
    expect(await command("stackStatus")).toMatchObject({ running: false, workers: [] });

    const moved = await command("ensureStack");
    expect(moved).toMatchObject({ databaseUrl: stack.databaseUrl, temporalUi: stack.temporalUi });
    expect(moved.temporal.address).not.toBe(stack.temporal.address);
    await expectDataKept(moved.temporal.address);
    expect(census()).toEqual(ONE_OF_EACH);
    expect(identify(bystander.pid)).toBeDefined();
  } finally {
    bystander.kill();
    squatter.close();
  }
});

test("stopping ends everything cleanly, also when frozen, and may be repeated", async () => {
  for (const { pid } of Object.values(processes())) process.kill(pid, "SIGSTOP");
  await stopStack(settings);
  await stopStack(settings);
  expect(census()).toEqual([]);
  expect(fs.readdirSync(join(home, "stack/lock"))).toEqual([]);
  expect(fs.readFileSync(join(home, "logs/postgres.log"), "utf8")).toMatch(/database system is shut down\n$/);
  expect(fs.existsSync(new URL(stack.databaseUrl).searchParams.get("host"))).toBe(false);
});

test("a server that cannot start is reported from its log, and nothing is left running", async () => {
  fs.appendFileSync(join(home, "postgres/postgresql.conf"), "no_such_setting = 1\n");
  expect((await command("ensureStack")).RefusedError).toMatch(/Postgres could not start[^]*configuration file/);
  await until(() => census().length === 0);
});

test("a directory that holds other things is not made the home", async () => {
  const open = newHome("open");
  fs.mkdirSync(join(open, "project"), { recursive: true });
  fs.chmodSync(open, 0o755);
  expect((await command("ensureStack", { DROVER_HOME: open })).UsageError).toMatch(/holds other files/);
  expect(fs.statSync(open).mode & 0o777).toBe(0o755);
  const file = join(root, "command.js");
  expect((await command("ensureStack", { DROVER_HOME: file })).UsageError).toMatch(/Set DROVER_HOME/);
});

test("status, doctor and down create no home and fetch nothing", async () => {
  const unused = readSettings({ DROVER_HOME: join(root, "unused"), XDG_CACHE_HOME: join(root, "cache") });
  const [status, report] = [await stackStatus(unused), await diagnose(unused), await stopStack(unused)];
  expect(status).toMatchObject({ running: false, workers: [], temporal: { pid: null } });
  expect(report).toContainEqual({ name: "home", ok: true, detail: `${unused.home} (created on first use)` });
  expect([unused.home, join(unused.cacheDirectory, "programs")].filter((path) => fs.existsSync(path))).toEqual([]);
});
