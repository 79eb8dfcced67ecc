import { existsSync, lstatSync, readFileSync } from "node:fs";
import { join, resolve } from "node:path";
import { z } from "zod";
import { Hash } from "../../core/json.ts";
import { displayPath } from "../../core/tree.ts";
import type { Variables } from "../settings/credentials.ts";
import type { Store } from "../store.ts";
import { askGit } from "./git.ts";

/** What git knew at the import of a subfolder of a repository or of a linked worktree. All text is in bytes. */
const OuterRepository = z.object({
  head: z.string().optional(),
  /** The workspace's path from the top of the work tree, with a final slash unless it is empty. */
  prefix: z.string(),
  /** `info/exclude`, then each `.gitignore` above the workspace, from the top down. */
  ignoreFiles: z.array(z.object({ prefix: z.string(), text: z.string() })),
  /** Paths in the workspace that are tracked although a rule matches them. */
  tracked: z.array(z.string()),
});
type OuterRepository = z.infer<typeof OuterRepository>;

export async function describeOuterRepository(
  workspace: string,
  env?: Variables,
): Promise<OuterRepository | undefined> {
  const isOwn = lstatSync(join(workspace, ".git"), { throwIfNoEntry: false })?.isDirectory();
  // The snapshot tells all about its own repository, unless only git can read the refs.
  if (isOwn && !existsSync(join(workspace, ".git/reftable"))) return undefined;
  const ask = async (...args: string[]) => (await askGit(workspace, args, { env })).output;
  const place = await askGit(workspace, ["rev-parse", "--show-prefix"], { env });
  if (!place.ok) return undefined;
  const [head, excludePath, tracked] = await Promise.all([
    ask("rev-parse", "--quiet", "--verify", "HEAD"),
    ask("rev-parse", "--git-path", "info/exclude"),
    ask("ls-files", "-z", "--cached", "--ignored", "--exclude-standard"),
  ]);
  const read = (path: string) => {
    const file = resolve(workspace, displayPath(path));
    return lstatSync(file, { throwIfNoEntry: false })?.isFile() ? readFileSync(file, "latin1") : "";
  };
  const folders = place.output.match(/[^/]+\//g) ?? [];
  const above = folders.map((_, depth) => ({
    prefix: folders.slice(0, depth).join(""),
    text: read(`${"../".repeat(folders.length - depth)}.gitignore`),
  }));
  return {
    head: head || undefined,
    prefix: place.output,
    ignoreFiles: [{ prefix: "", text: read(excludePath) }, ...above],
    tracked: tracked.split("\0").slice(0, -1),
  };
}

export async function saveOuterRepository(store: Store, workspace: Hash, facts: OuterRepository): Promise<void> {
  const hash = await store.blobs.saveJson(facts);
  await store.database.run(
    "insert into drover.outer_repositories values ($1, $2) on conflict (workspace) do update set facts = $2",
    [workspace, hash],
  );
}

export async function loadOuterRepository(store: Store, workspace: Hash): Promise<OuterRepository | undefined> {
  const sql = "select facts from drover.outer_repositories where workspace = $1";
  const [facts] = await store.database.column(Hash, sql, [workspace]);
  return facts === undefined ? undefined : store.blobs.readJson(facts, OuterRepository);
}

/** For a tree that is made by editing an imported workspace. */
export async function inheritOuterRepository(store: Store, workspace: { from: Hash; to: Hash }): Promise<void> {
  const outer = workspace.from === workspace.to ? undefined : await loadOuterRepository(store, workspace.from);
  if (outer) await saveOuterRepository(store, workspace.to, outer);
}
