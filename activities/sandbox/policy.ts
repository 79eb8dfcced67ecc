import { isAbsolute, resolve } from "node:path";
import { UsageError } from "../../core/errors.ts";
import { ancestorsOf, isWithin } from "../../core/paths.ts";
import { readProblem } from "../../core/sandbox/grants.ts";
import { privateGitConfigs } from "./git.ts";
import { type Resolved, resolveLinks, statsOf } from "./paths.ts";
import { findRootOnlyPaths, realFolders, SYSTEM_FOLDERS } from "./system-folders.ts";
import { findToolchains } from "./toolchains.ts";
import type { SandboxSpec } from "./types.ts";

export const DEVICES = ["null", "zero", "full", "random", "urandom", "tty"];
/** A toolchain that the user installs shows up after this long. */
const POLICY_LIFETIME_MS = 60_000;

/** A place on the host, free of links, and what a sandbox has there. A "branch" is the original of the run's files. */
export type Entry = { path: string } & (
  | { kind: "read" }
  | { kind: "hide"; isRootOnly?: boolean }
  | { kind: "branch"; name: string }
  | { kind: "link"; destination: string }
);

/** What a sandbox may read of the host. */
export interface ReadPolicy {
  /** Outer ones first. Each overrides the one around it. */
  entries: Entry[];
  /** Variables that its toolchains need. */
  environment: Record<string, string>;
}

/** Working a policy out takes longer than opening a sandbox, and a run opens many. */
export class PolicyCache {
  readonly #alwaysHidden: string[];
  readonly #remappedFolders: string[];
  readonly #policies = new Map<string, ReadPolicy>();
  #clearedAt = performance.now();

  constructor(alwaysHidden: string[], remappedFolders: string[]) {
    this.#alwaysHidden = alwaysHidden;
    this.#remappedFolders = remappedFolders;
  }

  async get(spec: SandboxSpec): Promise<ReadPolicy> {
    const { files, workspacePath, gitPath, host, hiddenPaths, readable, environment } = spec;
    const rootOnlyPaths = await findRootOnlyPaths(files.type === "overlay" ? this.#remappedFolders : []);
    if (performance.now() - this.#clearedAt > POLICY_LIFETIME_MS) {
      this.#policies.clear();
      this.#clearedAt = performance.now();
    }
    const paths = [workspacePath, gitPath, host.path, host.home, hiddenPaths, readable];
    const key = JSON.stringify([
      files.type,
      paths,
      environment?.readable,
      environment?.hidden,
      environment?.toolchains,
    ]);
    const policy =
      this.#policies.get(key) ??
      makePolicy(
        { ...spec, hiddenPaths: [...hiddenPaths, ...this.#alwaysHidden, ...(await privateGitConfigs(host))] },
        rootOnlyPaths,
      );
    this.#policies.set(key, policy);
    return policy;
  }
}

export function mayRead({ entries }: ReadPolicy, path: string): boolean {
  const real = resolveLinks(path).path;
  return entries.findLast((entry) => isWithin(real, entry.path))?.kind === "read";
}

function makePolicy(spec: SandboxSpec, rootOnlyPaths: string[]): ReadPolicy {
  const { workspacePath, gitPath, host, environment, readable = [] } = spec;
  const hiddenPaths = [...spec.hiddenPaths, ...(environment?.hidden ?? [])];
  const branches = [branch("workspace", workspacePath), ...(gitPath === undefined ? [] : [branch("git", gitPath)])];
  const workspacePaths = branches.map(({ path }) => path);
  const home = resolveLinks(resolve(host.home)).path;
  const toolchains = findToolchains({
    path: host.path,
    home,
    workspacePaths,
    programs: [process.execPath],
    environment,
  });
  const system = realFolders(SYSTEM_FOLDERS);
  const granted = readable.map(resolveReadable);
  const links = [...SYSTEM_FOLDERS.map(resolveLinks), toolchains, ...granted].flatMap((found) => found.links);
  // What lies around a workspace in a private folder is private too, and root's commands could not pass through it.
  const privateFolders = [home, ...workspacePaths.flatMap(ancestorsOf).filter(isClosedToOthers)].filter(
    (folder) => !system.includes(folder) && !granted.some(({ path }) => isWithin(folder, path)),
  );

  const hidden = [
    ...hiddenPaths.map((path): Entry => ({ kind: "hide", path: resolveLinks(resolve(path)).path })),
    ...rootOnlyPaths.map((path): Entry => ({ kind: "hide", path, isRootOnly: true })),
  ];
  const shown = [
    ...[...system, ...toolchains.paths, ...granted.map(({ path }) => path)].map((path): Entry => ({
      kind: "read",
      path,
    })),
    ...links.map((link): Entry => ({ kind: "link", ...link })),
  ].filter(({ path }) => !hidden.some((folder) => isWithin(path, folder.path)));
  const entries = [...branches, ...shown, ...privateFolders.map((path): Entry => ({ kind: "hide", path })), ...hidden];
  return { entries: arrange(entries), environment: toolchains.environment };
}

function resolveReadable(path: string): Resolved {
  if (!isAbsolute(path)) throw new UsageError(`A readable path must be absolute, and ${path} is not.`);
  const resolved = resolveLinks(path);
  const problem = readProblem(resolved.path);
  if (problem !== undefined) throw new UsageError(problem);
  return resolved;
}

function branch(name: string, path: string): Entry {
  const isReserved = ["/tmp", "/usr", "/etc", "/drover"].includes(resolve(path)) || resolve(path) === "/";
  if (!isAbsolute(path) || isReserved || isWithin(path, "/proc")) {
    throw new UsageError(`${path} cannot be a workspace: the sandbox needs that place. Use a project's own folder.`);
  }
  return { kind: "branch", name, path: resolve(path) };
}

function isClosedToOthers(path: string): boolean {
  const stats = statsOf(path);
  return stats !== undefined && (stats.mode & 0o001) === 0;
}

/** Puts outer entries before inner ones, and leaves out what the entry around it makes needless. */
function arrange(entries: Entry[]): Entry[] {
  const placed = new Map<string, Entry>();
  for (const entry of entries.toSorted((a, b) => a.path.length - b.path.length)) {
    const ancestors = entry.path === "/" ? [] : ancestorsOf(entry.path);
    const around = ancestors.map((path) => placed.get(path)?.kind).findLast((kind) => kind !== undefined);
    if (!placed.has(entry.path) && isNeeded(entry, around)) placed.set(entry.path, entry);
  }
  return [...placed.values()];
}

function isNeeded(entry: Entry, around: Entry["kind"] | undefined): boolean {
  if (entry.kind === "branch") return true;
  if (entry.kind === "hide") return around === "read";
  return around === undefined || around === "hide";
}
