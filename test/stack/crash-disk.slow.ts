import { randomBytes } from "node:crypto";
import { once } from "node:events";
import { readdirSync, readFileSync, rmSync, statSync } from "node:fs";
import { createRequire } from "node:module";
import { join } from "node:path";
import { execa } from "execa";
import { freeBytes } from "../../store/disk.ts";
import { bash, CLI, giveUp, hold, plan, script, wrapUp } from "../support/drover.ts";
import { scratch } from "../support/shared-stack.ts";

const MEGABYTE = 1024 * 1024;
const isRoot = process.geteuid() === 0;

/** A small disk, which only the processes of one mount namespace see. The stack is stopped with it. */
async function smallDisk(megabytes: number, envOn: (disk: string) => NodeJS.ProcessEnv) {
  const disk = scratch();
  const namespace = execa(
    "unshare",
    [
      ...(isRoot ? [] : ["--map-current-user", "--keep-caps"]),
      "--mount",
      "sh",
      "-ec",
      `mount -t tmpfs -o size=${megabytes}m tmpfs "$0"; echo mounted; read done`,
      disk,
    ],
    { reject: false },
  );
  await Promise.race([
    once(namespace.stdout, "data"),
    namespace.then(({ stderr }) => Promise.reject(new Error(stderr))),
  ]);
  const enter = [`--target=${namespace.pid}`, "--mount", ...(isRoot ? [] : ["--user", "--preserve-credentials"])];
  const env = envOn(disk);
  const node = (...args) => execa("nsenter", [...enter, process.execPath, ...args], { env, reject: false });
  const path = `/proc/${namespace.pid}/root${disk}`;
  const filler = join(path, "filler");
  return {
    path,
    node,
    drover: (...args) => node(CLI, ...args),
    /** In megabytes. */
    free: () => freeBytes(path) / MEGABYTE,
    fill: (leaving = 0) =>
      execa("fallocate", ["-l", String(freeBytes(path) - leaving * MEGABYTE), `${filler}-${leaving}`]),
    empty: (leaving = 0) => rmSync(`${filler}-${leaving}`),
    async [Symbol.asyncDispose]() {
      await node(CLI, "down");
      namespace.stdin.end();
      await namespace;
    },
  };
}

test("a full disk pauses the run and refuses a new one, and nothing is lost once there is room", async () => {
  await using disk = await smallDisk(160, (path) => ({
    DROVER_HOME: join(scratch(), "home"),
    DROVER_BLOBS: join(path, "blobs"),
  }));
  const { drover } = disk;
  const held = hold();
  const model = script([[plan(), bash(`head -c 3000000 /dev/urandom >> data; ${held.command}`), ...wrapUp]]);
  const run = (workspace) => drover("run", "Write.", "--model", model, "--workspace", workspace);
  const first = run(scratch());
  await held.reached();
  await disk.fill();
  await held.release();
  expect(await first).toMatchObject({ exitCode: 1, stdout: expect.stringMatching(/^paused.*disk.*full/m) });
  const second = await run(scratch({ large: Buffer.alloc(3_000_000, "x") }));
  expect(second).toMatchObject({ failed: true, stderr: expect.stringMatching(/^drover: .*disk.*Free some space.*$/) });

  disk.empty();
  await drover("resume", "last");
  await held.release();
  expect((await drover("wait", "last")).exitCode).toBe(0);
  expect((await drover("exec", "last", "--", "wc", "-c", "data")).stdout).toBe("3000000 data");
});

/** Files that are small enough to be rows. */
function smallFiles(megabytes: number) {
  return Object.fromEntries(Array.from({ length: megabytes * 10 }, (_, name) => [name, randomBytes(104_858)]));
}

test("an import that will not fit is refused first, and gc gives space back on a disk that has stopped Postgres", async () => {
  await using disk = await smallDisk(1200, (path) => ({ DROVER_HOME: join(path, "home") }));
  const { drover } = disk;
  const model = script([giveUp]);
  const run = (workspace) => drover("run", "Look.", "--model", model, "--workspace", workspace);
  const ids = async () => JSON.parse((await drover("list", "--json")).stdout).map(({ id }) => id);
  const [wanted, unwanted] = [smallFiles(30), smallFiles(170)];
  await run(scratch(wanted));
  const [kept] = await ids();
  await run(scratch(unwanted));
  const [spare] = await ids();
  const segments = readdirSync(join(disk.path, "home/postgres/pg_wal")).filter((name) => /^[\dA-F]{24}$/.test(name));
  expect(segments.length * 16).toBeLessThan(200);

  await disk.fill(280);
  const halves = { one: randomBytes(20 * MEGABYTE), other: randomBytes(20 * MEGABYTE) };
  for (const files of [smallFiles(40), halves]) {
    const { exitCode, stderr } = await run(scratch(files));
    expect([exitCode, stderr]).toEqual([2, expect.stringMatching(/takes up to 4\d MB .* Free some space/)]);
  }
  // What it stores before it measures.
  expect(disk.free()).toBeGreaterThan(280 - 16);
  // The store has another clone's content. Only the run's own copy of it has no room.
  expect((await run(scratch(unwanted))).stdout).toMatch(/^paused.*Free some space/m);
  const [clone] = await ids();
  await drover("cancel", clone);

  const { postgres } = JSON.parse((await drover("status", "--json")).stdout);
  const query = `const [, pg, url, sql] = process.argv, client = new (require(pg).Client)(url);
    client.connect().then(() => client.query(sql)).then(() => client.end())`;
  const sql = (text) => disk.node("-e", query, createRequire(import.meta.url).resolve("pg"), postgres.url, text);
  await sql("update drover.writes set at = at - interval '2 hours'");
  await disk.fill();
  const flood = "select pg_logical_emit_message(true, '', repeat('x', 1000000)) from generate_series(1, 1000)";
  expect((await sql(flood)).stderr).toContain("PANIC");
  expect(await drover("gc", spare, clone)).toMatchObject({
    exitCode: 0,
    stdout: expect.stringContaining(`removed ${spare}`),
  });
  // The ballast's 128 MB would not do.
  expect(disk.free()).toBeGreaterThan(240);
  const copy = join(scratch(), "copy");
  await drover("checkout", kept, copy);
  expect(Object.entries(wanted).every(([name, content]) => content.equals(readFileSync(join(copy, name))))).toBe(true);

  disk.empty();
  await drover("gc");
  expect(statSync(join(disk.path, "home/stack/ballast")).size).toBe(128 * MEGABYTE);
}, 300_000);
