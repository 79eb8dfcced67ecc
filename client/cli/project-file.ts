import { existsSync } from "node:fs";
import { join } from "node:path";
import { type Defaults, DEFAULTS_FILE } from "../../core/defaults.ts";
import { RefusedError } from "../../core/errors.ts";
import { withCommandsIn } from "../../core/task/folder.ts";
import type { WorkspaceLocation } from "../tasks/location.ts";
import type { ProjectFile } from "../tasks/project-file.ts";
import { isAttended, question } from "./ask.ts";
import type { Invocation } from "./invocation.ts";

/** What a run at this place will take from `drover.yaml`. The user is told. */
export async function projectDefaults(
  invocation: Invocation,
  { location, ...request }: { location: WorkspaceLocation; workspace?: string; prompt: string },
): Promise<Defaults | undefined> {
  const file = await trustedFile(invocation, request);
  const { terminal } = invocation;
  if (file === undefined) {
    const misnamed = join(location.workspacePath, "drover.yml");
    if (existsSync(misnamed))
      terminal.notice(["dim", `Defaults are read from ${DEFAULTS_FILE}, and not from ${misnamed}.`]);
    return undefined;
  }
  terminal.notice(["dim", `Defaults from ${file.path}: ${Object.keys(file.defaults).join(", ") || "none"}`]);
  return withCommandsIn(file.defaults, ".", location.folder);
}

/** The project's `drover.yaml`. An attached terminal is asked to approve it, if it needs that. */
export async function trustedFile(
  { drover, terminal }: Invocation,
  request: { workspace?: string; prompt?: string },
): Promise<ProjectFile | undefined> {
  const file = await drover.projectFile(request);
  if (file === undefined || Object.keys(file.unapproved).length === 0) return file;
  terminal.notice(["yellow", `${file.path} asks for what only you can allow:`]);
  for (const line of showUnapproved(file)) terminal.notice(line);
  if (!isAttended()) (await import("../tasks/project-file.ts")).requireTrusted(file);
  const { isYes } = await question("Approve this file, until it changes? Type y or n: ", new AbortController().signal);
  if (!isYes) throw new RefusedError(`Nothing was run. To go on without those fields, take them out of ${file.path}.`);
  await drover.trust(file);
  return { ...file, unapproved: {} };
}

/** Whole, since a cut could hide what matters. */
export function showUnapproved({ unapproved }: ProjectFile): string[] {
  return Object.entries(unapproved).map(([name, value]) => `  ${name}: ${JSON.stringify(value)}`);
}
