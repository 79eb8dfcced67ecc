import { existsSync, realpathSync, statSync } from "node:fs";
import { dirname, relative, resolve } from "node:path";
import { UsageError } from "../../core/errors.ts";
import { isWithin } from "../../core/paths.ts";
import { HIDDEN_ENTRY, type Task } from "../../core/task/task.ts";
import type { TreeEntry } from "../../core/tree.ts";
import type { BlobBatch } from "../../store/blobs/blobs.ts";
import { attributesOf, storeLeaf } from "../../store/files/leaf.ts";
import { scanDirectory } from "../../store/files/scan.ts";
import { askGit } from "../../store/git/git.ts";
import type { Store } from "../../store/store.ts";

/** Makes the paths of a task's hidden tests absolute. */
export function resolveHidden<Fields extends Partial<Task>>(task: Fields, baseDirectory: string): Fields {
  if (task.hidden === undefined) return task;
  const entries = Object.entries(task.hidden).map(
    ([place, source]) => [place, typeof source === "string" ? resolve(baseDirectory, source) : source] as const,
  );
  return { ...task, hidden: Object.fromEntries(entries) };
}

/** Takes the tests that only the verifier may read into the store, and returns the task with references to them. */
export async function storeHiddenTests(store: Store, batch: BlobBatch, task: Task): Promise<Task> {
  if (task.hidden === undefined) return task;
  const hidden = { ...task.hidden };
  for (const [place, source] of Object.entries(hidden)) {
    if (typeof source !== "string") continue;
    const path = resolve(source);
    if (!existsSync(path)) throw new UsageError(`The hidden tests ${path} do not exist. Mend \`hidden\` in the task.`);
    const from = realpathSync(path);
    hidden[place] = { from, stored: await store.trees.write(batch, [await storeEntry(store, batch, from)]) };
  }
  return { ...task, hidden };
}

/** The paths inside the workspace that hold hidden tests, which the import must leave out. */
export async function hiddenInWorkspace(task: Task, workspace: string): Promise<string[]> {
  const inside: string[] = [];
  for (const source of Object.values(task.hidden ?? {})) {
    if (typeof source === "string" || !existsSync(workspace)) continue;
    const root = realpathSync(workspace);
    if (isWithin(root, source.from)) {
      throw new UsageError(
        `The hidden tests ${source.from} hold the whole workspace. Give them a folder of their own.`,
      );
    }
    if (!source.from.startsWith(`${root}/`)) continue;
    if (await isKnownToGit(source.from)) {
      throw new UsageError(
        `The hidden tests ${source.from} are in git, where the agent could read them. Keep them outside the repository.`,
      );
    }
    inside.push(relative(root, source.from));
  }
  return inside;
}

async function isKnownToGit(path: string): Promise<boolean> {
  const questions = [["ls-files"], ["log", "--all", "--max-count=1", "--format=%H"]];
  const answers = await Promise.all(
    questions.map((args) => askGit(dirname(path), [...args, "--", `:(literal)${path}`])),
  );
  return answers.some(({ output }) => output.trim() !== "");
}

async function storeEntry({ trees }: Store, batch: BlobBatch, path: string): Promise<TreeEntry> {
  const stats = statSync(path, { bigint: true });
  if (!stats.isDirectory()) return storeLeaf(batch, { absolute: Buffer.from(path), name: HIDDEN_ENTRY, stats });
  const { tree } = await scanDirectory({ directory: path, trees, batch });
  return { type: "directory", ...attributesOf(HIDDEN_ENTRY, stats), hash: tree };
}
