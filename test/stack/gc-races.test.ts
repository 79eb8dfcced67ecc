import { randomBytes, randomUUID } from "node:crypto";
import { existsSync, openSync, utimesSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import { jest } from "@jest/globals";
import { sha256 } from "../../store/blobs/hash.ts";
import { namesIn } from "../../store/blobs/inventory.ts";
import { collect } from "../../store/gc/collect.ts";
import { Removal } from "../../store/gc/runs.ts";
import { Sweep } from "../../store/gc/sweep.ts";
import { importWorkspace } from "../../store/import/import.ts";
import { draftFork } from "../../store/moves/fork.ts";
import { createRun, importFiles } from "../../store/moves/start.ts";
import { openStore } from "../../store/store.ts";
import { findBaseline, offerBaseline } from "../../store/trace/baselines.ts";
import { Draft } from "../../store/trace/draft.ts";
import { findRun } from "../../store/trace/runs.ts";
import { headPosition } from "../../store/trace/steps.ts";
import { newDatabase } from "../support/databases.ts";
import { scratch } from "../support/shared-stack.ts";

// Each test puts a writer at one exact point of a collection. The store has no worker.

const HOUR_MS = 3_600_000;
const home = scratch();
const large = () => randomBytes(200_000);
let store;
beforeAll(async () => (store = await openStore({ databaseUrl: await newDatabase(), blobDirectory: scratch() })));
afterEach(() => jest.restoreAllMocks());
afterAll(() => store.database.close());

const age = () => store.database.run("update drover.writes set at = at - interval '2 hours'");

function gc(options = {}) {
  const temporal = { references: () => [], forget: async () => {} };
  return collect(store, { selection: { ids: [] }, graceMs: HOUR_MS, dryRun: false, home, temporal, ...options });
}

/** Has `write` happen just before the collection next calls this method. */
function before(object, method, write) {
  const original = object[method];
  jest.spyOn(object, method).mockImplementationOnce(async function (...args) {
    await write();
    return original.apply(this, args);
  });
}

async function put(content) {
  const batch = store.blobs.batch();
  const hash = await batch.put(content);
  await batch.flush();
  return hash;
}

/** Old enough for the stat cache to trust. */
function folder() {
  const directory = scratch({ "a/b/small": randomUUID(), "a/large": large() });
  for (const path of ["a/b/small", "a/large", "a/b", "a"]) utimesSync(join(directory, path), 1, 1);
  return directory;
}

async function expectWhole(tree) {
  for (const entry of JSON.parse(await store.blobs.read(tree))) {
    expect(sha256(await store.blobs.read(entry.hash))).toBe(entry.hash);
    if (entry.type === "directory") await expectWhole(entry.hash);
  }
}

async function newRun({ isEnded = true } = {}) {
  const batch = store.blobs.batch();
  const files = await importFiles(store, batch, { directory: folder(), home, hidden: [] });
  const fixed = { choice: { model: "chat:none", modelOptions: {} }, host: { path: "", home: "/" } };
  const run = await createRun(store, batch, {
    id: randomUUID(),
    name: "",
    task: { prompt: "Go." },
    files,
    ...fixed,
  });
  if (isEnded) await end(run);
  return run;
}

async function end(run, draft) {
  draft ??= new Draft(store, await headPosition(store, run));
  draft.emit({ type: "cancelled" });
  return draft.commit(run, { kind: "cancel", intent: {}, outcome: {} });
}

/** Returns the way to commit it. */
async function beginFork(parent) {
  const head = await headPosition(store, parent);
  const { draft, spec, content } = await draftFork(store, store.blobs.batch(), { head, choice: parent.spec });
  const run = { id: randomUUID(), name: "", rootId: parent.rootId, spec };
  return () => draft.create([run], content).then(() => run);
}

test("old garbage goes, with its objects and unfinished writes, and a dry run says how much", async () => {
  const [small, big] = [await put(randomBytes(1000)), await put(large())];
  await store.blobs.batch().put(large());
  const partial = join(store.blobs.directory, "partial-old");
  writeFileSync(partial, "12345");
  utimesSync(partial, 1, 1);
  await age();
  const young = await put(Buffer.from("young"));

  expect((await gc({ dryRun: true })).freedBytes).toBe(401_005);
  expect(await store.blobs.missing([small, big])).toEqual(new Set());
  expect((await gc()).freedBytes).toBe(401_005);
  expect(await store.blobs.missing([small, big, young])).toEqual(new Set([small, big]));
  expect(await namesIn(store.blobs.objects)).toEqual(new Set());
  expect(existsSync(partial)).toBe(false);
});

test.each([
  ["they were found dead", () => [Sweep.prototype, "remove"]],
  ["their rows were deleted", () => [Sweep.prototype, "removeObjects"]],
  ["an object's deletion was sent", () => [store.blobs.objects, "remove"]],
])("blobs stay that are stored again after %s", async (_, point) => {
  const contents = [randomBytes(10), large()];
  const hashes = await Promise.all(contents.map(put));
  await age();
  before(...point(), () => Promise.all(contents.map(put)));
  await gc();
  for (const [index, hash] of hashes.entries())
    expect((await store.blobs.read(hash)).equals(contents[index])).toBe(true);
});

test("a baseline that is being reused keeps its caches when its run is removed, and is not found again", async () => {
  const run = await newRun({ isEnded: false });
  const draft = new Draft(store, await headPosition(store, run));
  const wanted = { conditions: sha256(run.id), tree: draft.tree, ignoresRepository: false };
  const built = { type: "file", name: "", mode: 0o644, mtimeMicros: 0, ...(await draft.batch.putFile(large())) };
  draft.tree = await store.trees.edit(draft.batch, draft.tree, [["home/.cache/go-build/built", built]]);
  offerBaseline(draft, { runId: run.id, conditions: wanted.conditions });
  await draft.commit(run, { kind: "baseline", intent: {}, outcome: { evidence: [] } });
  await end(run);
  await age();

  const batch = store.blobs.batch();
  const { tree } = await findBaseline(store, batch, wanted);
  expect((await gc({ selection: { ids: [run.id] } })).removedRuns).toEqual([run.id]);
  await batch.flush();
  expect(await store.trees.lookup(tree, "home/.cache/go-build/built")).toMatchObject({ hash: built.hash });
  await expectWhole(tree);
  expect(await findBaseline(store, batch, wanted)).toBeUndefined();
});

test("an object stays that is uploaded and has no row yet", async () => {
  const batch = store.blobs.batch();
  const { hash } = await batch.putStream(openSync(join(scratch({ file: large() }), "file"), "r"));
  await gc();
  await batch.flush();
  expect(await store.blobs.read(hash)).toHaveLength(200_000);
});

test("a tree stays whole that the stat cache comes to rely on after it was found dead", async () => {
  const directory = folder();
  const { tree } = await importWorkspace(store, { directory, home });
  const workspace = await store.trees.subtree(tree, "workspace");
  await age();
  before(Sweep.prototype, "remove", async () => expect(await store.blobs.batch().relyOn(workspace)).toBe(true));
  await gc();
  await expectWhole(workspace);

  await age();
  await gc();
  expect(await store.blobs.has(workspace)).toBe(false);
  await expectWhole((await importWorkspace(store, { directory, home })).tree);
});

test("a collection that is cut short leaves no tree with a hole", async () => {
  const batch = store.blobs.batch();
  const trees = [];
  for (let index = 0; index < 1500; index++) {
    const hash = await batch.put(Buffer.from(randomUUID()));
    trees.push([
      await store.trees.write(batch, [{ type: "file", name: "a", mode: 0, mtimeMicros: 0, hash, size: 36 }]),
      hash,
    ]);
  }
  await batch.flush();
  await age();
  const transaction = store.database.transaction.bind(store.database);
  jest.spyOn(store.database, "transaction").mockImplementation(async (work) => {
    if ((await store.blobs.missing(trees.flat())).size > 0) throw new Error("Killed.");
    return transaction(work);
  });
  await expect(gc()).rejects.toThrow("Killed.");
  const gone = await store.blobs.missing(trees.flat());
  expect(gone.size).toBeLessThan(3000);
  expect(trees.filter(([tree, file]) => !gone.has(tree) && gone.has(file))).toEqual([]);
});

test("a batch that is older than the grace period is refused, unless it is a running step's", async () => {
  const run = await newRun({ isEnded: false });
  const now = Date.now();
  jest.spyOn(Date, "now").mockReturnValue(now - 1.5 * HOUR_MS);
  const [step, slowImport] = [new Draft(store, await headPosition(store, run)), store.blobs.batch()];
  jest.restoreAllMocks();
  await store.database.run("update drover.store set swept_before = '-infinity'");
  await store.database.run("update drover.runs set updated_at = now() - interval '3 hours' where id = $1", [run.id]);
  const early = await step.batch.put(large());
  await step.batch.flush();
  await age();

  await gc();
  expect(await store.blobs.has(early)).toBe(true);
  expect(await end(run, step)).toBeDefined();
  await gc();
  await slowImport.put(Buffer.from("late"));
  await expect(slowImport.flush()).rejects.toThrow("Garbage was collected while this was being stored");
});

test("a run stays that is forked while it is being removed, and a fork that comes too late is refused", async () => {
  const root = await newRun();
  const middle = await (await beginFork(root))();
  await end(middle);
  let fork;
  const early = await beginFork(middle);
  before(Removal.prototype, "carryOut", async () => (fork = await early()));
  const { removedRuns, neededRuns } = await gc({ selection: { ids: [root.id, middle.id] } });
  expect([removedRuns, new Set(neededRuns.map(({ run }) => run))]).toEqual([[], new Set([root.id, middle.id])]);

  await expect(gc({ selection: { ids: [fork.id] } })).rejects.toThrow("is running. Cancel it first.");
  await end(fork);
  await expect(gc({ selection: { ids: [middle.id] } })).rejects.toThrow(`is needed by run ${fork.id}`);
  const late = await beginFork(fork);
  await gc({ selection: { ids: [fork.id] } });
  await expect(late()).rejects.toThrow("has just been removed");
  expect(await findRun(store, fork.id)).toBeUndefined();
});

test("a hash counts wherever it stands: in a new field, a sealed record, a large one or a new table", async () => {
  const targets = await Promise.all([0, 1, 2].map(() => put(randomBytes(10))));
  const batch = store.blobs.batch();
  const lookalike = await batch.put(Buffer.from(`sealed:${"0".repeat(32)}:AAAA:`));
  const big = await batch.putJson({ padding: "-".repeat(200_000), later: targets[0], lookalike });
  const keyId = await store.blobs.keys.create();
  batch.keyId = () => keyId;
  const sealed = await batch.putJson({ big, text: `see ${targets[1]}.` });
  await batch.flush();
  await store.database.run("create table drover.novelties (thing drover.hash, other drover.hash)");
  await store.database.run("insert into drover.novelties values ($1, null)", [sealed]);
  await age();
  await gc();
  expect(await store.blobs.missing([sealed, big, ...targets])).toEqual(new Set([targets[2]]));

  // With no key it cannot tell what a record names.
  await store.blobs.objects.remove(`keys/${keyId}`);
  const other = await openStore({ databaseUrl: store.database.url, blobDirectory: store.blobs.directory });
  const attempt = collect(other, { selection: { ids: [] }, graceMs: 1, home, temporal: { references: () => [] } });
  await expect(attempt.finally(() => other.database.close())).rejects.toThrow(`lacks keys/${keyId}`);
  expect(await store.blobs.has(big)).toBe(true);
});
