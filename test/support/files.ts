import { randomUUID } from "node:crypto";
import fs from "node:fs";
import { dirname, join } from "node:path";
import { buffer } from "node:stream/consumers";
import { fileURLToPath } from "node:url";
import { execa, execaSync } from "execa";
import { applyChanges, renderPatch, undoApply } from "../../client/changes/index.ts";
import { EMPTY_TREE } from "../../store/blobs/trees.ts";
import { restoreTree } from "../../store/files/restore.ts";
import { scanDirectory } from "../../store/files/scan.ts";
import { importWorkspace } from "../../store/import/import.ts";
import type { Store } from "../../store/store.ts";
import { scratch, sharedEnv } from "./shared-stack.ts";

export const home = sharedEnv.DROVER_HOME;

const gitEnv = {
  GIT_CONFIG_GLOBAL: "/dev/null",
  GIT_AUTHOR_NAME: "Test",
  GIT_AUTHOR_EMAIL: "test@drover.invalid",
  GIT_COMMITTER_NAME: "Test",
  GIT_COMMITTER_EMAIL: "test@drover.invalid",
};

export function sh(cwd: string, script: string, input?: Buffer) {
  return execaSync("sh", ["-ec", script], { cwd, env: gitEnv, input }).stdout;
}

export function repository(files: Record<string, string | Buffer>) {
  const directory = scratch(files);
  sh(directory, "git init -qb main --template=; git add -A; git commit -qm start --allow-empty");
  return directory;
}

export const read = (directory: string, path: string) => fs.readFileSync(join(directory, path), "latin1");

export function write(directory: string, files: Record<string, string | Buffer>) {
  for (const [path, content] of Object.entries(files)) {
    fs.mkdirSync(dirname(join(directory, path)), { recursive: true });
    fs.writeFileSync(join(directory, path), content);
  }
}

export const numbered = (count: number, changed: Record<number, string> = {}) =>
  Array.from({ length: count }, (_, line) => `${changed[line] ?? `line ${line}`}\n`).join("");

/** All that a folder holds, read with no help from the code under test. `asGit` keeps only what git records. */
export function describeFolder(directory: string, { times = false, asGit = false } = {}) {
  const found = new Map<string, string>();
  const visit = (path: string) => {
    const absolute = Buffer.concat([Buffer.from(directory), Buffer.from(path, "latin1")]);
    const stats = fs.lstatSync(absolute, { bigint: true });
    const mode = (Number(stats.mode) & (asGit ? 0o100 : 0o7777)).toString(8);
    const time = times ? ` at ${stats.mtimeNs / 1000n}` : "";
    if (stats.isSymbolicLink()) found.set(path, `link to ${fs.readlinkSync(absolute, "latin1")}${time}`);
    else if (stats.isFile()) found.set(path, `file ${mode}${time}: ${fs.readFileSync(absolute, "latin1")}`);
    else if (path !== "" && !asGit) found.set(path, `folder ${mode}${time}`);
    if (stats.isDirectory()) for (const name of fs.readdirSync(absolute, "latin1")) visit(`${path}/${name}`);
  };
  visit("");
  return Object.fromEntries(found);
}

export async function snapshot(store: Store, directory: string) {
  const batch = store.blobs.batch();
  const { tree } = await scanDirectory({ directory, trees: store.trees, batch, owned: true });
  await batch.flush();
  return tree;
}

export async function restored(store: Store, tree: string) {
  const directory = scratch();
  await restoreTree(store, { directory, from: EMPTY_TREE, to: tree });
  return directory;
}

export const patchOf = (...args: Parameters<typeof renderPatch>) => buffer(renderPatch(...args));

/** Imports a folder and does a run's work, as a script or a function, on a copy. */
export async function runOn(store: Store, directory: string, work: string | ((copy: string) => void), env?: object) {
  const imported = await importWorkspace(store, { directory, home, env });
  const start = await store.trees.subtree(imported.tree, "workspace");
  const copy = await restored(store, start);
  const excluded = imported.leftOut.map(({ path }) => path);
  const origin = { tree: start, snapshot: imported.tree, seq: 0 };
  const request = { directory, runId: randomUUID(), origin, ancestors: [], excluded, result: start, seq: 0 };
  const comparison = { before: start, after: start, rules: start, imported: imported.tree };
  const step = async (more: typeof work) => {
    if (typeof more === "string") sh(copy, more);
    else more(copy);
    request.result = comparison.after = await snapshot(store, copy);
    request.seq++;
  };
  await step(work);
  return {
    copy,
    request,
    comparison,
    step,
    apply: (options = {}) => applyChanges(store, { ...request, ...options }),
    undo: (options = {}) => undoApply(store, { ...request, ...options }),
  };
}

/** Runs one operation in a process of its own, which can be given limits. */
export function inChild(store: Store, operation: "import" | "apply" | "undo", request: object, limits = "") {
  const script = fileURLToPath(new URL("files-child.mjs", import.meta.url));
  const location = { databaseUrl: store.database.url, blobDirectory: store.blobs.directory };
  const input = JSON.stringify({ location, operation, request });
  return execa("sh", ["-c", `${limits}\nexec "$@"`, "sh", process.execPath, script], { input, reject: false });
}

export async function killedAfter(files: number, ...[store, operation, request]: Parameters<typeof inChild>) {
  expect(await inChild(store, operation, { ...request, killAfter: files })).toMatchObject({ signal: "SIGKILL" });
}
