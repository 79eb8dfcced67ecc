import { existsSync } from "node:fs";
import { dirname, join, relative } from "node:path";
import { UsageError } from "../../core/errors.ts";
import type { Site } from "../../core/run/run.ts";
import { askGit } from "../../store/git/git.ts";
import { resolveWorkspace } from "../../store/import/import.ts";

export type WorkspaceLocation = Pick<Site, "workspacePath" | "folder">;

/** A workspace that is named is exactly that. Else it is the repository that tracks `start`, or `start` alone. */
export async function locateWorkspace(named: string | undefined, start = "."): Promise<WorkspaceLocation> {
  const here = resolveWorkspace(named ?? start);
  const root = named === undefined ? repositoryAbove(here) : undefined;
  if (root === undefined) return { workspacePath: here };
  const folder = relative(root, here);
  const tracked = await askGit(root, ["ls-files", "--", `:(literal)${folder}/`]);
  return tracked.ok && tracked.output !== "" ? { workspacePath: root, folder } : { workspacePath: here };
}

/** Git is not asked, since a repository's `core.worktree` could name any folder. */
function repositoryAbove(folder: string): string | undefined {
  let root = folder;
  while (root !== "/" && !existsSync(join(root, ".git"))) root = dirname(root);
  try {
    return root === folder ? undefined : resolveWorkspace(root);
  } catch (error) {
    // Such as a home folder that is kept in git.
    if (error instanceof UsageError) return undefined;
    throw error;
  }
}
