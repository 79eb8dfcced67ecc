import { existsSync } from "node:fs";
import { join } from "node:path";
import { RefusedError, UsageError } from "../../core/errors.ts";
import type { Base } from "../../core/run/run.ts";
import { oneLine } from "../../core/text.ts";
import { displayPath } from "../../core/tree.ts";
import type { Variables } from "../settings/credentials.ts";
import { askGit } from "./git.ts";

/** The commit that a folder's changes are judged against: the merge base of `ref` and HEAD, as for a pull request. */
export async function findBase(workspace: string, ref: string, env: Variables): Promise<Base> {
  const git = (...args: string[]) => askGit(workspace, args, { env });
  const commitOf = async (name: string) => {
    const { ok, output } = await git("rev-parse", "--quiet", "--verify", "--end-of-options", name);
    // In two steps, since a name such as `:/text` would take the suffix for more text.
    const peeled = ok && /^[\da-f]+$/.test(output) && (await git("rev-parse", "-q", "--verify", `${output}^{commit}`));
    return peeled && peeled.ok ? peeled.output : undefined;
  };
  const head = await git("rev-parse", "--is-inside-work-tree", "--absolute-git-dir", "--quiet", "--verify", "HEAD");
  const [isInside, gitDirectory = "", commit] = head.output.split("\n");
  if (isInside !== "true") {
    const cause = /^$|not a git repository/.test(head.complaint) ? "" : ` (${oneLine(head.complaint, 300)})`;
    throw new UsageError(
      `${workspace} is not in a git repository${cause}, so there is nothing to compare its files with. Name your project's folder with --workspace.`,
    );
  }
  if (commit === undefined)
    throw new UsageError(
      "This branch has no commit yet, so there is nothing to compare with. Commit the old code first.",
    );
  if (ref === "HEAD") return { ref, commit };

  const named = /^-|\0/.test(ref) ? undefined : await commitOf(ref);
  if (named === undefined) {
    throw new UsageError(
      `The base ${JSON.stringify(oneLine(ref))} is not a commit of this repository. Name a branch, a tag or a commit that has been fetched, such as origin/main.`,
    );
  }
  // What a merge in progress takes in from the base is no part of the change.
  const merging = existsSync(join(displayPath(gitDirectory), "MERGE_HEAD")) ? ["MERGE_HEAD"] : [];
  const common = await git("merge-base", named, commit, ...merging);
  if (common.ok) return { ref, commit: common.output };
  const isShallow = (await git("rev-parse", "--is-shallow-repository")).output === "true";
  const cure = isShallow
    ? " in this shallow clone. Fetch more history with `git fetch --unshallow`."
    : ". Name the branch that this one was started from.";
  throw new RefusedError(`${ref} and HEAD have no commit in common${cure}`);
}
