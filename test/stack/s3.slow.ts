import { randomBytes, randomUUID } from "node:crypto";
import { existsSync, openSync, readdirSync, readFileSync } from "node:fs";
import { join } from "node:path";
import { connect } from "../../client/index.ts";
import { objectName, sha256 } from "../../store/blobs/hash.ts";
import { readSettings } from "../../store/settings/settings.ts";
import { openStore } from "../../store/store.ts";
import { answersOf, bash, cli, eventually, giveUp, hold, plan, script, stepsOf, wrapUp } from "../support/drover.ts";
import { type S3Server, startS3 } from "../support/s3.ts";
import { scratch, sharedEnv } from "../support/shared-stack.ts";

const MEGABYTE = 1024 * 1024;
const home = join(scratch(), "home");
let s3: S3Server;
let env, drover, store;

beforeAll(async () => {
  s3 = await startS3();
  env = { ...sharedEnv, ...s3.env, DROVER_HOME: home };
  drover = await connect({ env });
  const { postgres } = JSON.parse((await cli(["status", "--json"], { env })).stdout);
  // As on another machine.
  store = await openStore({ ...readSettings(env), blobDirectory: scratch(), databaseUrl: postgres.url });
}, 600_000);

afterAll(async () => {
  await Promise.all([drover?.close(), store?.database.close()]);
  await cli(["down"], { env });
  await s3?.stop();
});

const start = (turns, { files = {}, ...task } = {}) =>
  drover.start({ prompt: "Do the task.", model: script(turns), ...task }, { workspace: scratch(files) });
const address = (name) => ({ Bucket: s3.bucket, Key: `blobs/${store.id}/${name}` });

async function put(content) {
  const batch = store.blobs.batch();
  const entry = await batch.putStream(openSync(join(scratch({ file: content }), "file"), "r"));
  await batch.flush();
  return entry;
}

test("a file goes up in parts, and comes back whole over a connection that breaks", async () => {
  const content = randomBytes(20 * MEGABYTE);
  const entry = await put(content);
  expect((await s3.client.headObject(address(objectName(entry.hash, 0)))).ETag).toMatch(/-3"$/);
  expect(readdirSync(store.blobs.directory)).toEqual([]);
  s3.breakAfter(5 * MEGABYTE);
  const path = join(scratch(), "copy");
  await store.blobs.copyTo(entry, path);
  expect(sha256(readFileSync(path))).toBe(sha256(content));
});

test("content that is damaged or gone is named and never handed out, and storing it again brings it back", async () => {
  const content = randomBytes(MEGABYTE);
  const entry = await put(content);
  const object = address(objectName(entry.hash, 0));
  await s3.client.putObject({ ...object, Body: randomBytes(MEGABYTE) });
  const path = join(scratch(), "copy");
  await expect(store.blobs.copyTo(entry, path)).rejects.toThrow(/does not match its hash/);
  await expect(store.blobs.read(entry.hash)).rejects.toThrow(/does not match its hash/);
  expect(existsSync(path)).toBe(false);
  await s3.client.deleteObject(object);
  await expect(store.blobs.read(entry.hash)).rejects.toThrow(/^s3:\/\/drover\/blobs\/.* lacks /);
  await put(content);
  expect((await store.blobs.read(entry.hash)).equals(content)).toBe(true);
});

test("a step waits out an outage, which counts against none of its attempts, and no key is left anywhere", async () => {
  const pause = hold();
  const input = randomBytes(MEGABYTE);
  const snoop = `env; cat /proc/*/environ ${home}/stack/*; true`;
  const make = `${pause.command}; (cat input; echo more) > output`;
  const run = await start([plan(), bash(snoop), bash(make), wrapUp], { files: { input } });
  const intent = async () => {
    const rows = await store.database.rows({ parse: (row) => row }, "select * from drover.intents where run_id = $1", [
      run.id,
    ]);
    return rows[0];
  };
  await pause.reached();
  s3.cut();
  await pause.release();
  await eventually(async () => (await intent()).setback);
  // The command would hold the second attempt up, if it were run again.
  const outages = () => readFileSync(join(home, "logs/worker.log"), "utf8").split("cannot be reached").length - 1;
  await eventually(() => outages() >= 3);
  expect(await intent()).toMatchObject({ setback: expect.stringMatching(/s3:.* cannot be reached/), failures: 0 });
  s3.mend();
  await pause.reached();
  expect(await intent()).toMatchObject({ attempts: 1 });
  await pause.release();
  expect((await run.result()).status).toBe("self_checked");

  const copy = join(scratch(), "copy");
  await run.checkout(copy);
  expect(sha256(readFileSync(join(copy, "output")))).toBe(sha256(Buffer.concat([input, Buffer.from("more\n")])));
  expect((await answersOf(run))[1]).toContain("PATH=");
  const files = ["logs", "stack"].flatMap((folder) =>
    readdirSync(join(home, folder), { withFileTypes: true }).flatMap((entry) =>
      entry.isFile() ? readFileSync(join(home, folder, entry.name), "utf8") : [],
    ),
  );
  expect(files.join() + JSON.stringify(await stepsOf(run))).not.toContain(s3.env.AWS_SECRET_ACCESS_KEY);
});

test("a bucket that turns the key away pauses the run, and says what to check", async () => {
  const pause = hold();
  const run = await start([plan(), bash(`${pause.command}; head -c 200000 /dev/urandom > output`), wrapUp]);
  await pause.reached();
  s3.refuse();
  await pause.release();
  expect(await run.result()).toMatchObject({ status: "paused", summary: expect.stringContaining("AWS_ACCESS_KEY_ID") });
  s3.mend();
  await run.resume();
  await pause.release();
  expect((await run.result()).status).toBe("self_checked");
});

test("the store's key cannot be granted to a task", async () => {
  const run = await start([bash("env"), giveUp], { grants: { env: ["AWS_SECRET_ACCESS_KEY"] } });
  expect(await run.result()).toMatchObject({ status: "failed", summary: expect.stringContaining("own blob store") });
});

test("gc deletes the objects that no run needs", async () => {
  const run = await start([giveUp], { files: { needed: randomBytes(MEGABYTE) } });
  await run.result();
  const { hash } = await put(randomBytes(MEGABYTE));
  await store.database.run("update drover.writes set at = at - interval '2 hours'");
  await drover.gc();
  await expect(s3.client.headObject(address(objectName(hash, 0)))).rejects.toMatchObject({ name: "NotFound" });
  const copy = join(scratch(), "copy");
  await run.checkout(copy);
  expect(readFileSync(join(copy, "needed"))).toHaveLength(MEGABYTE);
});

test("gc aborts the uploads that a killed writer left, but not one that is under way", async () => {
  const begin = (content) => s3.client.createMultipartUpload(address(objectName(sha256(content), 0)));
  const [, { Key }] = [await begin("dead"), await begin("live")];
  await store.blobs.batch().relyOn(sha256("live"));
  await drover.gc();
  const { Uploads } = await s3.client.listMultipartUploads({ Bucket: s3.bucket });
  expect(Uploads.map((upload) => upload.Key)).toEqual([Key]);
});

test("the store knows its bucket by another endpoint, and refuses another prefix and a laptop's folder", async () => {
  const open = async (variables) => {
    const settings = readSettings({ ...env, DROVER_HOME: scratch(), ...variables });
    await (await openStore({ ...settings, databaseUrl: store.database.url })).database.close();
  };
  await open({ AWS_ENDPOINT_URL: env.AWS_ENDPOINT_URL.replace("127.0.0.1", "localhost") });
  for (const DROVER_BLOBS of [`s3://${s3.bucket}/other`, ""])
    await expect(open({ DROVER_BLOBS })).rejects.toThrow("keeps its large files in s3://drover/blobs at http");
});

test("an erasure reaches every process that has used the key, and the bucket's old versions", async () => {
  await s3.client.putBucketVersioning({ Bucket: s3.bucket, VersioningConfiguration: { Status: "Enabled" } });
  const scope = randomUUID();
  const state = await drover.state(scope);
  await state.define({ fields: { card: { sensitive: true } } });
  await state.set("card", "4111 1111");
  const run = await start([{ tool: "state_get", args: { key: "card" } }, giveUp], { state: { scope } });
  await run.result();
  expect((await answersOf(run))[0]).toContain("[sensitive]");
  const [{ Key }] = (await s3.client.listObjectsV2({ Bucket: s3.bucket, Prefix: address("keys/").Key })).Contents;
  const keyId = Key.split("/").at(-1);
  const sealed = await store.blobs.keys.seal(keyId, "secret");
  expect(await store.blobs.keys.open(sealed)).toBe("secret");

  await state.erase();
  expect(await store.blobs.keys.open(sealed)).toBeUndefined();
  expect(await state.get("card")).toMatchObject({ absent: "erased" });
  expect((await stepsOf(run)).at(-1).kind).toBe("erased");
  const { Versions } = await s3.client.listObjectVersions({ Bucket: s3.bucket, Prefix: Key });
  expect(Versions).toHaveLength(1);
  const { Body } = await s3.client.getObject({ Bucket: s3.bucket, Key });
  expect((await Body.transformToByteArray()).some(Boolean)).toBe(false);
});

test("a wrong bucket or key gets one message, from a command and from doctor", async () => {
  const wrong = (variables) => ({ env: { ...env, DROVER_HOME: join(scratch(), "home"), ...variables } });
  const [bucket, key] = await Promise.all([
    cli(["list"], wrong({ DROVER_BLOBS: "s3://no-such-bucket" })),
    cli(["doctor"], wrong({ AWS_SECRET_ACCESS_KEY: "not-the-key" })),
  ]);
  expect(bucket.exitCode).toBe(2);
  expect(bucket.stderr.split("\n").at(-1)).toBe(
    "drover: The blob store s3://no-such-bucket cannot be used (NoSuchBucket). Create that bucket, or correct DROVER_BLOBS.",
  );
  expect(key).toMatchObject({ exitCode: 1, stderr: "" });
  expect(key.stdout).toMatch(/✗ blobs: .*\(SignatureDoesNotMatch\)\. Check AWS_ACCESS_KEY_ID/);
  expect(key.stdout).not.toContain("not-the-key");
});
