import { isAbsolute, join, normalize } from "node:path";
import { UsageError } from "../../core/errors.ts";
import { isWithin } from "../../core/paths.ts";
import { sourceDirectory } from "./compile.ts";
import type { SandboxSpec } from "./types.ts";

export const FETCH_PRELOAD = join(sourceDirectory(), "proxy-fetch.cjs");

/** How one kind of sandbox lays out its files. */
export interface Plan {
  /** The user's id and the host name, where namespaces allow a choice. */
  identity: string[];
  /** Where commands see the workspace. */
  workspace: string;
  /** The working directory, and then the steps. */
  words: string[];
  /** The host's PATH, as commands should have it. */
  pathEntries: string[];
  variables: { HOME: string; TMPDIR: string } & Record<string, string>;
  /** Where commands find FETCH_PRELOAD. */
  fetchPreload: string;
  /** A link that the holder makes, and removes unless it is killed. */
  alias?: string;
}

/** The writable paths within `workspace/` or `git/`, of which none holds another. "." is all of it. */
export function writableOf(folder: string, { writable = ["."] }: Pick<SandboxSpec, "writable">): string[] {
  const paths = [...new Set(writable.map(normalizeWritable))];
  if (paths.includes(".")) return ["."];
  if (folder === "git") return paths.includes(".git") ? ["."] : [];
  return paths.filter((path) => !paths.some((other) => other !== path && isWithin(path, other)));
}

function normalizeWritable(path: string): string {
  const normal = normalize(path).replace(/\/$/, "");
  if (path === "" || isAbsolute(path) || normal.split("/").includes("..")) {
    throw new UsageError(`"${path}" cannot be made writable. Name a path inside the workspace, relative to it.`);
  }
  return normal;
}
