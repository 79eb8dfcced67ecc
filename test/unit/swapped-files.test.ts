// A paused command can be woken, so it may change its files between any two calls that the worker makes. Each walk here
// is repeated with the change made before its first call, before its second, and so on.
import fs from "node:fs";
import { tmpdir } from "node:os";
import { basename, join } from "node:path";
import { jest } from "@jest/globals";
import { execaSync } from "execa";

let beforeCall = () => {};
const watched = Object.entries(fs).map(([name, value]) => {
  const isOnPath = /^(open|lstat|stat|readdir|readlink|chmod|lutimes|mkdir|symlink|unlink|rmdir|writeFile)Sync$/;
  return [name, isOnPath.test(name) ? (...args) => (beforeCall(), value(...args)) : value];
});
jest.unstable_mockModule("node:fs", () => ({ ...Object.fromEntries(watched), default: fs }));

const { SnapshotScan } = await import("../../activities/workspace/directory/rescan.ts");
const { findAndUnlock, lockFolders } = await import("../../activities/workspace/locked-folders.ts");
const { EMPTY_TREE } = await import("../../store/blobs/trees.ts");
const { removeTree, restoreTree } = await import("../../store/files/restore.ts");
const { scanDirectory } = await import("../../store/files/scan.ts");
const { writeFiles } = await import("../support/sandbox.ts");
const { storeInMemory } = await import("../support/workspace.ts");

const top = fs.mkdtempSync(join(tmpdir(), "drover-swaps-"));
const folder = (files = {}) => writeFiles(fs.mkdtempSync(join(top, "f-")), files);
const store = storeInMemory(folder());
const { trees } = store;
afterAll(() => removeTree(top));

const scan = async (directory, options = {}) =>
  (await scanDirectory({ directory, trees, batch: store.blobs.batch(), owned: true, ...options })).tree;

/** Both sides have the same names, so that a walk that strays finds what it looks for. */
function project(text: string, { isLocked = true } = {}) {
  const root = folder({ "workspace/in/file": text });
  fs.symlinkSync(text, join(root, "workspace/in/link"));
  if (isLocked) fs.chmodSync(join(root, "workspace/in/file"), 0o444);
  if (isLocked) fs.chmodSync(join(root, "workspace/in"), 0o555);
  return root;
}

const start = await scan(project("own"));
const edited = project("edited", { isLocked: false });
writeFiles(edited, { "workspace/in/new/large": "x".repeat(200_000) });
const end = await scan(edited);
const asItIs = { canonicalContent: (_, content) => content, canonicalTarget: (target) => target };

/** Each gives the tree that it has read, if any. */
const WALKS = {
  "a scan": (root) => scan(root),
  "a scan of an upper layer": (root) => scan(root, { overlay: { merged: root, lower: start } }),
  "a rescan": (root) =>
    new SnapshotScan(
      { root, trees, tree: EMPTY_TREE, changes: undefined, inodeOf: () => undefined },
      { batch: store.blobs.batch(), relocation: asItIs },
    ).run(),
  "a restore": (root) => restoreTree(store, { directory: root, from: start, to: end }).then(() => {}),
  "a removal": (root) => removeTree(root),
  "unlocking and locking": async (root) => lockFolders(root, findAndUnlock(root)),
};

/** Puts something else at a path, whatever the walk has left of it. */
function replace(path: string, make: () => void) {
  try {
    fs.chmodSync(join(path, ".."), 0o755);
    if (fs.lstatSync(path, { throwIfNoEntry: false })) fs.renameSync(path, `${path}.old`);
    make();
  } catch (error) {
    if (error.code !== "ENOENT") throw error;
  }
}

async function expectOwnFiles(tree) {
  for await (const { after } of trees.diff(EMPTY_TREE, tree)) {
    const content = after.type === "file" ? String(await store.blobs.read(after.hash)) : after.target;
    expect([after.name, content]).not.toContain("private");
    if (after.type === "file") expect(content).toBe("own");
  }
}

async function expectSafeAtEveryCall(walk, change: (root: string, host: string) => void) {
  const host = writeFiles(project("private"), { "workspace/private": "" });
  const stampOf = (path) => fs.lstatSync(`${host}/workspace${path}`, { bigint: true, throwIfNoEntry: false })?.ctimeNs;
  const hostState = () => ["", "/private", "/in", "/in/file", "/in/link"].map(stampOf).map(String);
  const before = hostState();
  for (let turn = 0, calls = 1; turn <= calls; turn++) {
    const root = project("own");
    calls = 0;
    beforeCall = () => {
      if (calls++ === turn) change(root, host);
    };
    // It may fail, and the step is then tried again. It must not if nothing was changed.
    const tree = await walk(root).catch((error) => (calls > turn ? undefined : Promise.reject(error)));
    beforeCall = () => {};
    expect(hostState()).toEqual(before);
    if (tree) await expectOwnFiles(tree);
  }
}

// Those of macOS work anywhere.
describe.each([...new Set([process.platform, "darwin"])])("by the means of %s,", (platform) => {
  const real = process.platform;
  beforeAll(() => void Object.defineProperty(process, "platform", { value: platform }));
  afterAll(() => void Object.defineProperty(process, "platform", { value: real }));

  describe.each(Object.keys(WALKS))("%s", (name) => {
    test.each(["workspace", "workspace/in", "workspace/in/file"])("stays inside when %s becomes a link", (path) =>
      expectSafeAtEveryCall(WALKS[name], (root, host) =>
        replace(join(root, path), () => fs.symlinkSync(join(host, path), join(root, path))),
      ),
    );
  });

  test.each(["a scan", "a rescan"])("%s neither waits for a FIFO nor stores it as a file", (name) => {
    const fifo = join(folder(), "fifo");
    execaSync("mkfifo", [fifo]);
    const path = (root) => join(root, "workspace/in/file");
    return expectSafeAtEveryCall(WALKS[name], (root) => replace(path(root), () => fs.linkSync(fifo, path(root))));
  });

  test("a restore gives exactly the tree, and leaves no descriptor open and the working directory as it was", async () => {
    const state = () => [process.cwd(), fs.readdirSync("/dev/fd").length];
    const [root, before] = [project("own"), state()];
    await restoreTree(store, { directory: root, from: start, to: end });
    expect(await scan(root)).toBe(end);
    await expect(restoreTree(store, { directory: root, from: EMPTY_TREE, to: end })).rejects.toThrow(
      `mkdir '${root}/workspace'`,
    );
    expect(state()).toEqual(before);
  });

  test("a path that is too long to use is refused by a scan, and can still be removed", async () => {
    const root = folder();
    execaSync("sh", ["-c", `for n in $(seq 25); do mkdir ${"d".repeat(200)} && cd -P d*; done`], { cwd: root });
    await expect(scan(root)).rejects.toMatchObject({ code: "ENAMETOOLONG" });
    await removeTree(root);
    expect(fs.readdirSync(top)).not.toContain(basename(root));
  });
});

test("folders that are nested deeper than a walk goes are removed", async () => {
  const root = folder();
  const deep = "d/".repeat(325);
  const script = `for (let n = 0; n < 8; n++) fs.mkdirSync("${deep}", { recursive: true }), process.chdir("${deep}")`;
  execaSync(process.execPath, ["-e", script], { cwd: root });
  await removeTree(root);
  expect(fs.existsSync(root)).toBe(false);
});

test("a restore deletes before it makes, as a rename that changes only case needs where case is ignored", async () => {
  const root = folder({ "docs/a": "", notes: "" });
  const renamed = folder({ "Docs/a": "" });
  fs.symlinkSync("elsewhere", join(renamed, "Notes"));
  const [from, to] = [await scan(root), await scan(renamed)];
  const listings = [];
  beforeCall = () => void listings.push(fs.readdirSync(root).map((name) => name.toLowerCase()));
  await restoreTree(store, { directory: root, from, to });
  beforeCall = () => {};
  expect(listings.filter((names) => new Set(names).size < names.length)).toEqual([]);
  expect(await scan(root)).toBe(to);
});
