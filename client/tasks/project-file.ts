import { existsSync, lstatSync, statSync } from "node:fs";
import { mkdir, writeFile } from "node:fs/promises";
import { dirname, join } from "node:path";
import { Defaults, DEFAULTS_FILE, needingApproval } from "../../core/defaults.ts";
import { RefusedError, UsageError } from "../../core/errors.ts";
import { parseInput } from "../../core/parse.ts";
import { isWithin } from "../../core/paths.ts";
import { withCommandsIn } from "../../core/task/folder.ts";
import { digest } from "../../store/blobs/hash.ts";
import { realPathOf } from "../../store/ecosystems/disk.ts";
import type { ClientContext } from "../context.ts";
import { fieldsIn, readTaskText } from "./data-file.ts";
import { withPathsFrom } from "./load.ts";
import type { WorkspaceLocation } from "./location.ts";
import { modelFromEnv } from "./models.ts";

type User = Pick<ClientContext, "env"> & { settings: Pick<ClientContext["settings"], "home"> };

/** A workspace's `drover.yaml`, as it was when it was read. */
export interface ProjectFile {
  path: string;
  text: string;
  defaults: Defaults;
  /** The fields for which runs are refused until the user approves the file, with their values. */
  unapproved: Record<string, unknown>;
  /** Names this content in this place. */
  digest: string;
}

/** `prompt` is that of the task at hand. A file that holds it is that task, and no file of defaults. */
export async function readProjectFile(
  user: User,
  workspace: string,
  prompt?: string,
): Promise<ProjectFile | undefined> {
  const path = join(workspace, DEFAULTS_FILE);
  if (!lstatSync(path, { throwIfNoEntry: false })) return undefined;
  if (!isIn(workspace, path) || !statSync(path).isFile()) {
    throw new UsageError(`${path} is not a file of the project. Put one in its place, or remove it.`);
  }
  const text = await readTaskText(path);
  const fields = await fieldsIn(text, path);
  if (prompt !== undefined && fields?.prompt === prompt) return undefined;
  return projectFileOf(user, path, text);
}

/** What the file at `path` means if it holds this text. */
export async function projectFileOf(user: User, path: string, text: string): Promise<ProjectFile> {
  const fields = await fieldsIn(text, path);
  if (fields === undefined) throw new UsageError(`${path} must hold a task's fields, such as "checks: [npm test]".`);
  if ("prompt" in fields) {
    throw new UsageError(
      `${path} holds the defaults of every run, so it cannot have a prompt. Remove that, or rename the file and name it with --task.`,
    );
  }
  const defaults = withPathsFrom(path, parseInput(Defaults, fields, path));
  // The repository can point a link elsewhere without touching this file.
  const sources = Object.values(defaults.hidden ?? {}).map(
    (source) => typeof source === "string" && realPathOf(source),
  );
  const file = { path, text, defaults, digest: digest({ path, text, sources }) };
  const usual = { model: modelFromEnv(user.env), isInProject: (other: string) => isIn(dirname(path), other) };
  return { ...file, unapproved: existsSync(recordOf(user, file)) ? {} : needingApproval(defaults, usual) };
}

/** Approves the content that was read, whatever the file holds by now. */
export async function trust(user: User, file: ProjectFile): Promise<void> {
  const record = recordOf(user, file);
  await mkdir(dirname(record), { recursive: true, mode: 0o700 });
  await writeFile(record, `${file.path}\n`);
}

export function requireTrusted({ path, unapproved }: ProjectFile): void {
  const names = Object.keys(unapproved);
  if (names.length === 0) return;
  throw new RefusedError(
    `${path} sets ${names.join(", ")}, which a project cannot decide for you. Read the file. ` +
      "Then approve it with `drover init --trust`, or take that out of it.",
  );
}

/** The defaults of a run that starts at this place. Throws if they need an approval. */
export async function defaultsAt(
  user: User,
  location: WorkspaceLocation,
  prompt: string,
): Promise<Defaults | undefined> {
  const file = await readProjectFile(user, location.workspacePath, prompt);
  if (file === undefined) return undefined;
  requireTrusted(file);
  return withCommandsIn(file.defaults, ".", location.folder);
}

function recordOf({ settings }: User, file: Pick<ProjectFile, "digest">): string {
  return join(settings.home, "trusted", file.digest);
}

function isIn(workspace: string, path: string): boolean {
  return isWithin(realPathOf(path) ?? "/", workspace);
}
