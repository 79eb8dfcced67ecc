import { existsSync } from "node:fs";
import { homedir } from "node:os";
import { dirname, join } from "node:path";
import { z } from "zod";
import { isWithin } from "../../core/paths.ts";
import { RunSpec, TRIAL_LABELS } from "../../core/run/run.ts";
import { folderId } from "../disk.ts";
import { enclosingFolders, type FolderIdentity, sameFolder } from "../folder.ts";
import type { Store } from "../store.ts";

/** The newest run of the project that holds the current directory. Outside any that has runs, the newest of all. */
export async function lastRun(store: Store): Promise<{ id: string; isElsewhere: boolean } | undefined> {
  // The runs of a tree share their first one's folder, and the first runs of a folder mostly share a spec.
  const rows = await store.database.rows(
    z.object({ id: z.string(), spec: z.string() }),
    `select id, spec from (
       select distinct on (root.spec) run.id, root.spec, run.created_at
       from drover.runs run join drover.runs root on root.id = run.root_id
       where not run.is_subtask and not coalesce(root.labels @> $1, false)
       order by root.spec, run.created_at desc
     ) as newest order by created_at desc`,
    [JSON.stringify(TRIAL_LABELS)],
  );
  const read = await store.blobs.readManyJson(rows.map(({ spec }) => spec));
  const runs = rows.map(({ id, spec }) => ({ ...read(spec, RunSpec).site, id }));
  const own = newestHere(runs, enclosingFolders());
  const found = own ?? runs[0];
  return found && { id: found.id, isElsewhere: own === undefined };
}

/** `runs` are newest first, and the folders `around` the user innermost first. The innermost project counts. */
export function newestHere<Run extends FolderIdentity>(runs: Run[], around: string[]): Run | undefined {
  const [here] = around;
  if (here === undefined) return undefined;
  const byId = new Map(around.map((folder) => [folderId(folder), folder]));
  const placed = runs.flatMap((run) => {
    const known = run.workspaceId === undefined ? undefined : byId.get(run.workspaceId);
    if (known !== undefined) return { run, folder: known };
    const folder = run.workspacePath;
    // From the top of a repository, a run whose named workspace is a part of it counts too.
    const isPart = isWithin(folder, here) && existsSync(folder) && projectOf(folder) === projectOf(here);
    const isNear = around.includes(folder) || isPart;
    // The path may be another project's by now.
    return isNear && (sameFolder(run, []) ?? folder) === folder ? { run, folder } : [];
  });
  const projects = [...new Set(around.map(projectOf))];
  return projects.flatMap((project) => placed.filter(({ folder }) => projectOf(folder) === project))[0]?.run;
}

/** The top of the repository that holds a folder, or else the folder. A home kept in git is no project. */
function projectOf(folder: string): string {
  for (let top = folder; top !== homedir() && top !== dirname(top); top = dirname(top)) {
    if (existsSync(join(top, ".git"))) return top;
  }
  return folder;
}
