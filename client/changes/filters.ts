import { homedir } from "node:os";
import { RefusedError } from "../../core/errors.ts";
import type { Hash } from "../../core/json.ts";
import { oneLine } from "../../core/text.ts";
import { type BytePath, displayPath, type FileEntry, pathBytes, type TreeEntry } from "../../core/tree.ts";
import type { LeafEntry } from "../../store/blobs/trees.ts";
import { type Comparison, selectChanges } from "../../store/diff/select.ts";
import { cryptArguments, sandboxSettings } from "../../store/git/allow-list.ts";
import { lastOf, readSettingsIn, type Setting, splitKey } from "../../store/git/config.ts";
import { askGit, askGitCrypt } from "../../store/git/git.ts";
import { pointedHash, pointerTo } from "../../store/git/stored-repository.ts";
import type { Variables } from "../../store/settings/credentials.ts";
import type { Store } from "../../store/store.ts";

/** Runs a program in the run's sandbox, at the top of the workspace of the snapshot `tree`. */
export type Sandboxed = (tree: Hash, argv: string[]) => Promise<{ exitCode: number; stdout: Buffer; stderr: Buffer }>;

export interface FilterRequest {
  /** The user's folder. */
  directory: string;
  /** The snapshot of it that the run took in. */
  imported: Hash;
  sandboxed: Sandboxed;
  env?: Variables;
  signal?: AbortSignal;
}

export type Files = [BytePath, LeafEntry | undefined][];

interface Filtered {
  path: BytePath;
  entry: FileEntry;
  filter: string;
}

const FILES_AT_ONCE = 500;
/**
 * Gives the Nth command the Nth file, and prints each result after a line with its size. A filter such as git-annex
 * moves the content into the git directory, which here is a copy that is thrown away.
 */
const CLEAN_EACH = `stored() { find "$(git rev-parse --git-common-dir)" -type f | wc -l; } 2>/dev/null
before=$(stored); n=0
for command; do
  sh -c "$command" <"$HOME/.unfiltered/$n" >"$TMPDIR/clean" && wc -c <"$TMPDIR/clean" && cat "$TMPDIR/clean" || exit
  n=$((n + 1))
done
[ "$(stored)" = "$before" ] || { echo "it keeps the content outside the commit" >&2; exit 1; }`;

/**
 * The user's clean filters. One may be a script of the project's, or load code from the folder that it runs in, so all
 * but LFS and git-crypt run in the sandbox, among the user's files as they were imported.
 */
export class Filters {
  private constructor(
    private readonly store: Store,
    private readonly request: FilterRequest,
    private readonly settings: Setting[],
  ) {}

  static async load(store: Store, request: FilterRequest): Promise<Filters> {
    const { directory, env } = request;
    return new Filters(store, request, sandboxSettings(await readSettingsIn(directory, env), env?.HOME ?? homedir()));
  }

  /** For git on the host: it runs LFS, which has to store the content in the user's repository, and nothing else. */
  get gitOptions(): string[] {
    const filters = this.settings.flatMap(({ key }) => (key.startsWith("filter.") && splitKey(key).subsection) || []);
    const extensions = this.settings.filter(({ key }) => /^lfs\.extension\..+\.clean$/.test(key));
    const options = [...new Set(filters)].flatMap((filter) => {
      const settings = this.#isLfs(filter)
        ? ["process=git-lfs filter-process"]
        : ["process=", "clean=", "required=false"];
      return settings.flatMap((setting) => ["-c", `filter.${displayPath(filter)}.${setting}`]);
    });
    // LFS would run these itself. It fails without them, and stores nothing wrong.
    return [...options, ...extensions.flatMap(({ key }) => ["-c", `${displayPath(key)}=false`])];
  }

  /**
   * The files that have a filter, by what `git check-attr` answers. Those of LFS are as they were, and the others as
   * their filters leave them. `prefix` is the workspace's path in the repository, where paths have it.
   */
  async clean(files: Files, checkAttributes: (args: string[], input: string) => Promise<string>, prefix = "") {
    const entries = new Map(files);
    const paths = files.flatMap(([path, entry]) => (entry?.type === "file" ? `${path}\0` : []));
    const answer = await checkAttributes(["check-attr", "-z", "--stdin", "filter"], paths.join(""));
    const filtered = [...answer.matchAll(/([^\0]+)\0filter\0([^\0]*)\0/g)].flatMap(([, path = "", filter = ""]) => {
      const entry = entries.get(path);
      const isDefined = this.#command(filter, "clean") ?? this.#command(filter, "process");
      return entry?.type === "file" && isDefined ? { path, entry, filter } : [];
    });
    const others: Filtered[] = [];
    const cleaned: [BytePath, FileEntry][] = [];
    for (const file of filtered.filter(({ filter }) => !this.#isLfs(filter))) {
      const crypt = cryptArguments(this.#command(file.filter, "clean") ?? "");
      if (crypt) cleaned.push([file.path, await this.#encrypt(file, crypt)]);
      else others.push(file);
    }
    while (others.length > 0) cleaned.push(...(await this.#run(others.splice(0, FILES_AT_ONCE), prefix)));
    return { cleaned, lfs: filtered.filter(({ filter }) => this.#isLfs(filter)) };
  }

  #command(filter: string, kind: "clean" | "process"): string | undefined {
    return lastOf(this.settings, `filter.${filter}.${kind}`)?.value || undefined;
  }

  #isLfs(filter: string): boolean {
    const command = this.#command(filter, "process") ?? this.#command(filter, "clean");
    return command !== undefined && (filter === "lfs" || /\bgit[- ]lfs\b/.test(command));
  }

  /** On the host, where its key is. */
  async #encrypt({ path, entry }: Filtered, args: string[]): Promise<FileEntry> {
    const { directory, env, signal } = this.request;
    const input = await this.store.blobs.read(entry.hash);
    const { ok, output, complaint } = await askGitCrypt(directory, args, { env, signal, input });
    if (!ok) throw new RefusedError(`git-crypt cannot encrypt ${displayPath(path)}: ${oneLine(complaint, 400)}`);
    const batch = this.store.blobs.batch();
    const encrypted = await batch.putFile(pathBytes(output));
    await batch.flush();
    return { ...entry, ...encrypted };
  }

  async #run(files: Filtered[], prefix: BytePath): Promise<[BytePath, FileEntry][]> {
    const { trees, blobs } = this.store;
    const batch = blobs.batch();
    const inputs = files.map(({ entry }, index): [BytePath, TreeEntry] => [`home/.unfiltered/${index}`, entry]);
    const tree = await trees.edit(batch, this.request.imported, inputs);
    await batch.flush();
    const commands = files.map(({ path, filter }) => displayPath(this.#script(filter, path.slice(prefix.length))));
    const argv = ["sh", "-c", CLEAN_EACH, "sh", ...commands];
    const { exitCode, stdout, stderr } = await this.request.sandboxed(tree, argv);
    if (exitCode !== 0) {
      const names = [...new Set(files.map(({ filter }) => `"${displayPath(filter)}"`))].join(" or ");
      throw new RefusedError(
        `Git's filter ${names} does not work in the run's sandbox: ${oneLine(String(stderr), 400) || `exit code ${exitCode}`}. ` +
          "Use `drover apply`, and commit the files yourself.",
      );
    }
    const cleaned: [BytePath, FileEntry][] = [];
    let end = 0;
    for (const { path, entry } of files) {
      const start = stdout.indexOf("\n", end) + 1;
      const size = Number(stdout.toString("latin1", end, start));
      end = start + size;
      cleaned.push([path, { ...entry, size, hash: await batch.put(stdout.subarray(start, end)) }]);
    }
    await batch.flush();
    return cleaned;
  }

  #script(filter: string, path: BytePath): string {
    const quoted = (text: string) => `'${text.replaceAll("'", "'\\''")}'`;
    const clean = this.#command(filter, "clean");
    if (clean !== undefined) return clean.replace(/%[f%]/g, (mark) => (mark === "%f" ? quoted(path) : "%"));
    // Only git speaks to a filter that is a long-running process.
    const process = quoted(`filter.${filter}.process=${this.#command(filter, "process")}`);
    return `export GIT_OBJECT_DIRECTORY="$TMPDIR"; echo ${quoted(`* filter=${filter}`)} >"$TMPDIR/attributes"
      id=$(git -c ${process} -c ${quoted(`filter.${filter}.required=true`)} -c core.attributesFile="$TMPDIR/attributes" \\
        hash-object -w --stdin --path ${quoted(path)}) && git cat-file blob "$id"`;
  }
}

/**
 * `git apply` cleans a file before it patches it, and smudges the result. So the patch must lead from one clean form to
 * the other, but for LFS to the new content, which no pointer could bring along and which its filter lets through.
 */
export async function asGitApplies(store: Store, comparison: Comparison, request: FilterRequest): Promise<Comparison> {
  const filters = await Filters.load(store, request);
  const { files } = await selectChanges(store, comparison);
  const git = async (args: string[], input: string) =>
    (await askGit(request.directory, args, { ...request, input: pathBytes(input) })).output;
  const filesAt = (side: "before" | "after"): Files => files.map((change) => [change.path, change[side]]);
  const [before, after] = [await filters.clean(filesAt("before"), git), await filters.clean(filesAt("after"), git)];
  const batch = store.blobs.batch();
  for (const { path, entry } of before.lfs) {
    if (await pointedHash(store.blobs, entry)) continue;
    before.cleaned.push([path, { ...entry, ...(await batch.putFile(pointerTo(entry))) }]);
  }
  const trees = {
    before: await store.trees.edit(batch, comparison.before, before.cleaned),
    after: await store.trees.edit(batch, comparison.after, after.cleaned),
  };
  await batch.flush();
  return { ...comparison, ...trees };
}
