import { createPublicKey, generateKeyPairSync, verify } from "node:crypto";
import { chmodSync, cpSync, existsSync, readFileSync, rmSync, statSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import { fileURLToPath } from "node:url";
import { execa } from "execa";
import { openEnvelope, signEnvelope } from "../../client/receipts/signing.ts";
import { publicKey, verifyReceipt } from "../../client/receipts/verify.ts";
import { bash, cli, finish, giveUp, plan, prove, useDrover, wrapUp } from "../support/drover.ts";
import { scratch, sharedEnv } from "../support/shared-stack.ts";

const { play } = useDrover();
const inRepository = (path) => fileURLToPath(new URL(`../../${path}`, import.meta.url));
const FIXTURE = inRepository("test/fixtures/receipt-v1");

test("the example: an agent tests an API, and its receipt holds for the applied files", async () => {
  const cwd = scratch();
  cpSync(inRepository("examples/api-test"), cwd, { recursive: true });
  const drover = (...args) => cli(args, { cwd });
  const run = JSON.parse((await drover("run", "--task", "task.yaml", "--workspace", "project", "--json")).stdout);
  expect(run.status).toBe("verified");
  expect((await drover("log", run.id, "--json")).stdout).toContain("FABRICATION_DETECTED");
  writeFileSync(join(cwd, "project/receipt.json"), (await drover("receipt", run.id)).stdout);

  const early = await drover("verify", "project/receipt.json", "--rerun", "project");
  expect(early).toMatchObject({ exitCode: 1, stdout: expect.stringMatching(/repeated\.\n  differs: REPORT.md\nThe/) });
  await drover("apply", run.id);
  const { exitCode, stdout } = await drover("verify", "project/receipt.json", "--rerun", "project");
  expect(stdout).toContain("Repeated 5 of 6 checks");
  expect(stdout).toContain("✓ create (plan): status 201");
  expect(stdout).toContain("check-2 (owner): not repeated: it compares with the starting files");
  expect(exitCode).toBe(0);
});

describe("a receipt of the first format", () => {
  const receipt = readFileSync(join(FIXTURE, "receipt.json"));
  const key = readFileSync(join(FIXTURE, "key.pub"));

  test("verifies with its signer's key only, and starts nothing", async () => {
    const env = { DROVER_HOME: join(scratch(), "home") };
    const check = (...flags) => cli(["verify", "receipt.json", ...flags], { cwd: FIXTURE, env });
    expect(await check("--key", "key.pub")).toMatchObject({ exitCode: 0, stdout: expect.stringContaining("holds") });
    expect(await check()).toMatchObject({ exitCode: 1, stderr: expect.stringContaining("no key to trust") });
    expect(await check("--key", "receipt.json")).toMatchObject({ exitCode: 2 });
    expect(existsSync(env.DROVER_HOME)).toBe(false);

    expect(publicKey({ env })).toBe(publicKey({ env }));
    expect(statSync(join(env.DROVER_HOME, "receipt-key.pem")).mode & 0o777).toBe(0o600);
    await expect(verifyReceipt(receipt, { env })).rejects.toThrow("not signed by the trusted key");
  });

  test("still describes its files, and its checks can be repeated", async () => {
    const rerun = scratch({ "a.txt": "a\n", done: "" });
    expect((await verifyReceipt(receipt, { key, rerun, env: sharedEnv })).rerun).toMatchObject({
      passed: true,
      checks: [{ id: "check-1", outcome: "passed" }, { outcome: "not_repeated" }],
    });
  });

  test("is plain DSSE around an in-toto statement", () => {
    const { payloadType, payload, signatures } = JSON.parse(receipt);
    const body = Buffer.from(payload, "base64");
    const signed = Buffer.from(`DSSEv1 28 application/vnd.in-toto+json ${body.length} ${body.toString()}`);
    expect(verify(null, signed, createPublicKey(key), Buffer.from(signatures[0].sig, "base64"))).toBe(true);
    expect([payloadType, JSON.parse(body)._type]).toEqual([
      "application/vnd.in-toto+json",
      "https://in-toto.io/Statement/v1",
    ]);
  });
});

test.each(["a", "ab", "abc"])("any one changed, added or dropped byte fails an envelope around %j", (payload) => {
  const keys = generateKeyPairSync("ed25519");
  const file = signEnvelope(Buffer.from(payload), keys.privateKey);
  const opens = (text) => {
    try {
      return openEnvelope(Buffer.from(text, "latin1"), keys.publicKey).toString() === payload || "another payload";
    } catch (error) {
      if (error.name !== "RefusedError") throw error;
      return false;
    }
  };
  const variants = [`${file}\n`];
  for (let at = 0; at < file.length; at++) {
    const flipped = [1, 2, 32, 128].map((bit) => String.fromCharCode(file.charCodeAt(at) ^ bit));
    for (const byte of [...flipped, " ", "=", "-", "_", "", ` ${file[at]}`]) {
      if (byte !== file[at]) variants.push(file.slice(0, at) + byte + file.slice(at + 1));
    }
  }
  expect(opens(file)).toBe(true);
  expect(variants.filter(opens)).toEqual([]);
});

test("the digest covers what apply writes, and nothing that differs between honest copies", async () => {
  const workspace = scratch({
    ".gitignore": "*.log\n",
    "kept.log": "tracked",
    "old.log": "",
    ".env": "A=1",
    "a.txt": "",
  });
  await execa({ cwd: workspace })`git init -q`;
  await execa({ cwd: workspace })`git add -f kept.log`;
  const work = "touch done new.log .env.test sly.js ~/note && echo sly.js >>.gitignore && ln -s done link";
  const { run } = await play({
    workspace,
    turns: [plan({ type: "file", path: "new.log" }), [bash(work), prove], finish()],
  });
  const receipt = await run.receipt();
  await run.apply();

  const after = async (change) => {
    const rerun = scratch();
    cpSync(workspace, rerun, { recursive: true, verbatimSymlinks: true });
    change((path) => join(rerun, path));
    return (await verifyReceipt(receipt, { env: sharedEnv, rerun })).rerun;
  };
  const honest = await after((at) => {
    for (const path of [".git", ".env", "old.log"]) rmSync(at(path), { recursive: true });
    chmodSync(at("a.txt"), 0o600);
    writeFileSync(at("other.log"), "");
  });
  // The files match, and a check that leaned on an ignored file is found out.
  expect(honest).toMatchObject({
    filesMatch: true,
    passed: false,
    checks: [{ outcome: "failed", detail: "does not exist" }],
  });
  const altered = await after((at) => {
    for (const path of ["kept.log", "sly.js", ".env.test", "extra"]) writeFileSync(at(path), "x");
    chmodSync(at("done"), 0o755);
    rmSync(at("link"));
  });
  expect(altered.differingPaths.sort()).toEqual([".env.test", "done", "extra", "kept.log", "link", "sly.js"]);
});

test("a receipt shows nothing of hidden tests but their place, and their check is not repeated", async () => {
  const held = scratch({ "a.test.js": 'require("node:test")("XYZZY", () => require("../done"));' });
  const checks = ["node --test held/"];
  const { run, workspace } = await play({ hidden: { held }, checks, turns: [plan(), wrapUp] });
  await run.apply();
  const { statement, rerun } = await verifyReceipt(await run.receipt(), { env: sharedEnv, rerun: workspace });
  expect(statement.predicate).toMatchObject({ passed: true, task: { fields: { hidden: ["held"] } } });
  expect(JSON.stringify(statement)).not.toMatch(RegExp(`XYZZY|${held}`));
  expect(rerun).toMatchObject({ passed: true, checks: [{ outcome: "not_repeated" }, { outcome: "passed" }] });
});

test("the receipt of a run that did not pass says so", async () => {
  const { run } = await play({ checks: ["false"], turns: [finish(), giveUp] });
  const cwd = scratch({ "receipt.json": await run.receipt() });
  expect(await cli(["verify", "receipt.json"], { cwd })).toMatchObject({
    exitCode: 1,
    stdout: expect.stringMatching(/gave_up.*did not pass/s),
  });
});
