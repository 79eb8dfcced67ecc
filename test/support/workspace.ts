import { closeSync, mkdirSync, mkdtempSync, readFileSync, realpathSync, writeFileSync } from "node:fs";
import { homedir, tmpdir } from "node:os";
import { join } from "node:path";
import { pino } from "pino";
import { Launcher } from "../../activities/sandbox/launcher.ts";
import { DirectoryBackend } from "../../activities/workspace/directory/backend.ts";
import { OverlayBackend } from "../../activities/workspace/overlay.ts";
import { TempFolders } from "../../activities/workspace/temp-folders.ts";
import { BlobBatch, Blobs } from "../../store/blobs/blobs.ts";
import { sha256 } from "../../store/blobs/hash.ts";
import { RecordCache } from "../../store/blobs/record-cache.ts";
import { Trees } from "../../store/blobs/trees.ts";
import { removeTree } from "../../store/files/restore.ts";
import { scanDirectory } from "../../store/files/scan.ts";
import { readSettings } from "../../store/settings/settings.ts";
import { sh, writeFiles } from "./sandbox.ts";

/** Blobs in memory, so that these tests can also run as a user who has no stack. */
export function storeInMemory(directory) {
  const contents = new Map();
  const blobs = new Blobs(undefined, undefined, directory);
  blobs.has = async (hash) => contents.has(hash);
  blobs.missing = async (hashes) => new Set(hashes.filter((hash) => !contents.has(hash)));
  blobs.readMany = async () => (hash) => contents.get(hash);
  blobs.chunks = ({ hash }) => [contents.get(hash)];
  blobs.copyTo = async ({ hash }, path) => writeFileSync(path, contents.get(hash), { flag: "wx", mode: 0o600 });
  blobs.batch = () => {
    const batch = new BlobBatch(blobs, undefined, new RecordCache());
    batch.put = async (content) => {
      contents.set(sha256(content), content);
      return sha256(content);
    };
    batch.putStream = async (fd) => {
      const content = readFileSync(fd);
      closeSync(fd);
      return { hash: await batch.put(content), size: content.length };
    };
    batch.relyOn = (hash) => blobs.has(hash);
    batch.flush = async () => {};
    return batch;
  };
  // The one table that an import writes.
  const facts = new Map();
  const database = {
    run: async (_, [workspace, hash]) => facts.set(workspace, hash),
    column: async (_schema, _sql, [workspace]) => (facts.has(workspace) ? [facts.get(workspace)] : []),
  };
  return { id: "test", database, blobs, trees: new Trees(blobs), collect: (hash) => contents.delete(hash) };
}

/** Real back ends on one launcher. Every mount is closed after its test. */
export function useBackends() {
  const top = realpathSync(mkdtempSync(join(tmpdir(), "drover-workspace-")));
  const folder = (files = {}) => writeFiles(mkdtempSync(join(top, "f-")), files);
  const store = storeInMemory(folder());
  const { cacheDirectory } = readSettings(process.env);
  const open = new Set();
  let launcher;
  beforeAll(async () => void (launcher = await Launcher.start({ cacheDirectory, stateDirectory: folder() })));
  afterEach(() => Promise.all([...open].map((mount) => mount.close())));
  afterAll(async () => {
    await launcher?.close();
    await new Promise((resolve) => setTimeout(resolve, 200));
    await removeTree(top);
  });

  const scan = async (directory) =>
    (await scanDirectory({ directory, trees: store.trees, batch: store.blobs.batch(), owned: true })).tree;

  /** A user's project at `workspacePath`, and a worker that mounts it. `prepare` runs before the import. */
  async function project(
    name,
    { files = {}, prepare = async () => {}, home = folder(), site: more = () => ({}) } = {},
  ) {
    const original = folder({ "workspace/": "", "home/": "" });
    const workspacePath = writeFiles(join(original, "workspace"), files);
    await prepare(workspacePath);
    const site = { workspacePath, host: { path: process.env.PATH, home: homedir() }, ...more(original) };
    const startWorker = () => {
      mkdirSync(home, { recursive: true });
      const temp = new TempFolders(folder(), pino({ level: "silent" }));
      const parts = { store, launcher, temp, settings: readSettings({ DROVER_HOME: home }) };
      const backend = new (name === "overlay" ? OverlayBackend : DirectoryBackend)(parts, { backend: name });
      return { backend, temp, mount: (tree, options) => mountOn(backend, { site, tree, ...options }) };
    };
    return { ...startWorker(), startWorker, tree: await scan(original), workspacePath, home };
  }

  async function mountOn(backend, { nearby = [], ...request }) {
    const { signal } = new AbortController();
    const mount = await backend.mount({ tmpDirectory: folder(), nearby: async () => nearby, signal, ...request });
    const handle = {
      ...mount,
      root: mount.sandbox.root,
      sh: (script) => sh(mount.sandbox, script),
      async output(script) {
        const result = await handle.sh(`set -e; ${script}`);
        if (result.exitCode !== 0) throw new Error(`${script} failed: ${result.stderr}`);
        return result.stdout.trim();
      },
      snapshot: () => mount.sandbox.whilePaused(() => mount.snapshot(store.blobs.batch(), signal)),
      unpausedSnapshot: mount.snapshot,
      async close(committed) {
        if (open.delete(handle)) await mount.close(committed);
      },
      async commit() {
        const snapshot = await handle.snapshot();
        await handle.close(snapshot);
        return snapshot.tree;
      },
    };
    open.add(handle);
    return handle;
  }

  async function differences(before, after) {
    const found = [];
    for await (const change of store.trees.diff(before, after)) found.push(change);
    return found;
  }

  return { store, folder, project, scan, differences };
}
