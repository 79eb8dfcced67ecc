import { chmodSync, mkdirSync, mkdtempSync, rmSync, symlinkSync } from "node:fs";
import { tmpdir } from "node:os";
import { join } from "node:path";
import { RefusedError, unlessCode, UsageError } from "../../core/errors.ts";
import type { Hash } from "../../core/json.ts";
import { type BytePath, displayPath, pathBytes, toBytePath } from "../../core/tree.ts";
import { asText, MAX_TEXT_BYTES, mergeText } from "../../store/diff/lines.ts";
import { type Comparison, type LeafChange, selectChanges } from "../../store/diff/select.ts";
import { usersFolder } from "../../store/files/held-folder.ts";
import { AGENT_IDENTITY, askGit } from "../../store/git/git.ts";
import { loadOuterRepository } from "../../store/git/outer-repository.ts";
import { StoredRepository } from "../../store/git/stored-repository.ts";
import type { Store } from "../../store/store.ts";
import { existingDirectory } from "./apply.ts";
import { type Files, type FilterRequest, Filters } from "./filters.ts";

type Git = (args: string[], input?: string) => Promise<string>;
/** The entries of an index, by path from the top of the repository. */
type Listing = Map<BytePath, { mode: string; id: string }>;

const SUBMODULE_MODE = "160000";
const WHOLE_TREE = ["-c", "core.sparseCheckout=false", "-c", "index.sparse=false"];

export interface Exported {
  commit: string;
  /** The folder whose repository has the branch. */
  directory: string;
  /** Files in which the user's uncommitted work could not be told from the run's, so that the commit holds both. */
  withUncommitted: string[];
}

type BranchRequest = Comparison & FilterRequest & { branch: string; message: string };

/** Makes one commit on a new branch. It leaves HEAD, the index and the work tree alone, and runs no hook. */
export async function exportBranch(store: Store, given: BranchRequest): Promise<Exported> {
  const directory = existingDirectory(given.directory);
  const request = { ...given, directory };
  const place = await askGit(directory, ["rev-parse", "--show-prefix"], request);
  if (!place.ok) {
    throw new UsageError(`Cannot make a branch in ${directory}: ${place.complaint}. Export with --patch instead.`);
  }
  const ref = await newBranchRef(request);
  const { files } = await selectChanges(store, request);
  if (files.length === 0) throw new RefusedError("There is nothing to export: no file changed.");

  const parent = await parentCommit(store, request);
  const { tree, withUncommitted } = await writeTree(store, request, { parent, files, prefix: place.output });
  const hasIdentity = (await askGit(directory, ["var", "GIT_COMMITTER_IDENT"], request)).ok;
  const commit = await gitIn(request, { ...agentAs("AUTHOR"), ...(!hasIdentity && agentAs("COMMITTER")) })(
    ["-c", "i18n.commitEncoding=UTF-8", "commit-tree", "--no-gpg-sign", ...(parent ? ["-p", parent] : []), tree],
    toBytePath(`${request.message.replaceAll("\0", "").trimEnd()}\n`),
  );
  // The empty old value refuses a branch that has appeared since the check. It is too late to stop.
  await gitIn({ ...request, signal: undefined })(["update-ref", "-m", "drover export", ref, commit, ""]);
  const inWorkspace = (path: BytePath) => displayPath(path.slice(place.output.length));
  return { commit, directory, withUncommitted: withUncommitted.map(inWorkspace) };
}

async function newBranchRef(request: BranchRequest): Promise<string> {
  const { directory, branch } = request;
  const ref = `refs/heads/${branch}`;
  if (/^(-|HEAD$|@$)|\0/.test(branch) || !(await askGit(directory, ["check-ref-format", ref], request)).ok) {
    throw new UsageError(`${JSON.stringify(branch)} is not a valid branch name. Try one like drover/fix-parser.`);
  }
  // The branch that is checked out has no ref until its first commit.
  const isCurrent = (await askGit(directory, ["symbolic-ref", "--quiet", "HEAD"], request)).output === toBytePath(ref);
  if (isCurrent || (await askGit(directory, ["show-ref", "--verify", "--quiet", ref], request)).ok) {
    throw new RefusedError(`The branch ${branch} already exists. Choose another name.`);
  }
  return ref;
}

async function parentCommit(store: Store, request: BranchRequest): Promise<string | undefined> {
  const { directory, rules: start } = request;
  const stored = await StoredRepository.at(store, start, "");
  const atStart = (await stored?.head()) ?? (await loadOuterRepository(store, start))?.head;
  for (const candidate of atStart ? [atStart, "HEAD"] : ["HEAD"]) {
    const answer = await askGit(directory, ["rev-parse", "--quiet", "--verify", `${candidate}^{commit}`], request);
    if (answer.ok) return answer.output;
  }
  return undefined;
}

/** Files pass through a scratch work tree, so that git converts line endings and applies filters as `git add` would. */
async function writeTree(
  store: Store,
  request: BranchRequest,
  { parent, files, prefix }: { parent: string | undefined; files: LeafChange[]; prefix: BytePath },
): Promise<{ tree: string; withUncommitted: BytePath[] }> {
  const changes = files.map((change) => ({ ...change, path: prefix + change.path }));
  const filters = await Filters.load(store, request);
  const GIT_DIR = displayPath(await gitIn(request)(["rev-parse", "--absolute-git-dir"]));
  const scratch = mkdtempSync(join(tmpdir(), "drover-export-"));
  const stage = async (side: "before" | "after") => {
    const directory = join(scratch, side);
    mkdirSync(directory);
    const env = { GIT_DIR, GIT_WORK_TREE: directory, GIT_INDEX_FILE: `${directory}.index` };
    const inScratch = gitIn({ ...request, directory }, env);
    const git: Git = (args, input) => inScratch([...WHOLE_TREE, ...filters.gitOptions, ...args], input);
    await git(["read-tree", parent ?? "--empty"]);
    const committed = await listIndex(git);
    refuseSubmoduleChanges(committed, changes);
    const own: Files = changes.map((change) => [change.path, change[side]]);
    const write = (entries: Files) => writeFiles(store, { ...request, directory }, entries);
    await write(await attributeFiles(store, { tree: request[side], files, prefix }));
    const { cleaned } = await filters.clean(own, git, prefix);
    await write([...new Map([...own, ...cleaned])]);
    const paths = (present: boolean) =>
      changes.flatMap((change) => (Boolean(change[side]) === present ? `${change.path}\0` : [])).join("");
    await git(["update-index", "--force-remove", "-z", "--stdin"], paths(false));
    await git(["update-index", "--add", "--replace", "-z", "--stdin"], paths(true));
    return { git, committed, staged: await listIndex(git) };
  };
  try {
    const start = (await stage("before")).staged;
    const { git, committed, staged: end } = await stage("after");
    const withUncommitted: BytePath[] = [];
    for (const { path } of changes) {
      if (!(await dropUncommitted(git, path, { committed, start, end }))) withUncommitted.push(path);
    }
    // A partial clone lacks the content of files that were never checked out.
    return { tree: await git(["write-tree", "--missing-ok"]), withUncommitted };
  } finally {
    rmSync(scratch, { recursive: true, force: true });
  }
}

/** Those that bear on the changed files. Git would otherwise go by the parent commit's. */
async function attributeFiles(
  { trees }: Store,
  { tree, files, prefix }: { tree: Hash; files: LeafChange[]; prefix: BytePath },
): Promise<Files> {
  const folders = files.flatMap(({ path }) =>
    [...path.matchAll(/^|(?<=\/)/g)].map(({ index }) => path.slice(0, index)),
  );
  const found: Files = [];
  for (const path of new Set(folders.map((folder) => `${folder}.gitattributes`))) {
    const entry = await trees.lookup(tree, path);
    if (entry?.type === "file") found.push([prefix + path, entry]);
  }
  return found;
}

/** Takes edits that were uncommitted at the start back out of a staged file. Returns whether it is free of them. */
async function dropUncommitted(
  git: Git,
  path: BytePath,
  listings: Record<"committed" | "start" | "end", Listing>,
): Promise<boolean> {
  const [committed, start, end] = [listings.committed, listings.start, listings.end].map((index) => index.get(path));
  if (!start || !end || (start.id === committed?.id && start.mode === committed.mode)) return true;
  if (!committed || ![committed, start, end].every(({ mode }) => mode.startsWith("100"))) return false;
  let id = start.id === end.id ? committed.id : end.id;
  if (start.id !== end.id && start.id !== committed.id) {
    const [base, ours, theirs] = await Promise.all([start, committed, end].map((file) => readBlobText(git, file.id)));
    if (base === undefined || ours === undefined || theirs === undefined) return false;
    const merged = mergeText({ base, ours, theirs });
    if ("line" in merged) return false;
    id = await git(["hash-object", "-w", "--stdin"], merged.text);
  }
  const mode = start.mode === end.mode ? committed.mode : end.mode;
  await git(["update-index", "-z", "--index-info"], `${mode} ${id}\t${path}\0`);
  return true;
}

async function readBlobText(git: Git, id: string): Promise<string | undefined> {
  if (Number(await git(["cat-file", "-s", id])) > MAX_TEXT_BYTES) return undefined;
  // `--batch` adds a newline, so the one that is stripped from every answer is not the file's.
  const answer = await git(["cat-file", "--batch"], `${id}\n`);
  return asText(pathBytes(answer.replace(/^.*\n?/, "")));
}

async function writeFiles(store: Store, { directory, signal }: FilterRequest, files: Files): Promise<void> {
  for (const [path, entry] of files) {
    signal?.throwIfAborted();
    if (entry === undefined) continue;
    // Where case is ignored, the agent's link `A` is in the way of its file `a/b`.
    let parent = usersFolder(toBytePath(directory));
    for (const name of path.split("/").slice(0, -1)) {
      unlessCode(["EEXIST"], () => parent.at(name, mkdirSync));
      parent = parent.enter(name);
    }
    const absolute = pathBytes(`${toBytePath(directory)}/${path}`);
    rmSync(absolute, { force: true });
    if (entry.type === "link") {
      symlinkSync(pathBytes(entry.target), absolute);
    } else {
      await store.blobs.copyTo(entry, absolute);
      chmodSync(absolute, 0o600 | (entry.mode & 0o100));
    }
  }
}

async function listIndex(git: Git): Promise<Listing> {
  const lines = (await git(["ls-files", "--stage", "-z"])).matchAll(/(\d+) (\w+) \d\t([^\0]+)/g);
  return new Map([...lines].map(([, mode = "", id = "", path = ""]) => [path, { mode, id }]));
}

function refuseSubmoduleChanges(committed: Listing, changes: LeafChange[]): void {
  for (const [submodule, { mode }] of committed) {
    if (mode !== SUBMODULE_MODE || !changes.some(({ path }) => path.startsWith(`${submodule}/`))) continue;
    throw new RefusedError(
      `The run changed files in the submodule ${displayPath(submodule)}, which a commit in this repository cannot ` +
        "hold. Use `drover apply`, or export with --patch.",
    );
  }
}

function agentAs(role: "AUTHOR" | "COMMITTER"): Record<string, string> {
  return { [`GIT_${role}_NAME`]: AGENT_IDENTITY.name, [`GIT_${role}_EMAIL`]: AGENT_IDENTITY.email };
}

/** Input and output are in bytes. */
function gitIn({ directory, env, signal }: FilterRequest, variables: Record<string, string> = {}): Git {
  return async (args, input = "") => {
    const answer = await askGit(directory, args, { env: { ...env, ...variables }, signal, input: pathBytes(input) });
    if (!answer.ok) throw new RefusedError(`No branch was made, because git failed: ${answer.complaint}`);
    return answer.output;
  };
}
