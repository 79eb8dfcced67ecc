import { basename, dirname, isAbsolute, resolve } from "node:path";
import { UsageError } from "../../core/errors.ts";
import { ancestorsOf, isWithin, resolveLinks, statsOf } from "./paths.ts";
import { realFolders, SYSTEM_FOLDERS } from "./system-folders.ts";
import { findToolchains } from "./toolchains.ts";
import type { SandboxSpec } from "./types.ts";

export const AGENT_ID = 1000;
export const HOST_NAME = "drover";
const HOME = "/drover/home";
/** A toolchain that the user installs shows up after this long. */
const POLICY_LIFETIME_MS = 60_000;

const ENVIRONMENT = {
  HOME,
  USER: "agent",
  LOGNAME: "agent",
  TMPDIR: "/tmp",
  LANG: "C.UTF-8",
  TERM: "dumb",
  NO_COLOR: "1",
  PAGER: "cat",
  GIT_EDITOR: "true",
  GIT_TERMINAL_PROMPT: "0",
};

const FIXED_STEPS = [
  ["branch", "home", HOME],
  ["devices", "/dev"],
  ...["null", "zero", "full", "random", "urandom", "tty"].map((name) => ["device", `/dev/${name}`]),
  ["terminals", "/dev/pts"],
  ["memory", "/dev/shm"],
  ["link", "/dev", "ptmx", "pts/ptmx"],
  ["link", "/dev", "fd", "/proc/self/fd"],
  ...["stdin", "stdout", "stderr"].map((name, fd) => ["link", "/dev", name, `/proc/self/fd/${fd}`]),
  ["link", "/var", "tmp", "/tmp"],
];

const GENERATED_FILES = {
  "/etc/passwd": `agent:x:${AGENT_ID}:${AGENT_ID}::${HOME}:/bin/sh\nnobody:x:65534:65534::/nonexistent:/bin/false\n`,
  "/etc/group": `agent:x:${AGENT_ID}:\nnogroup:x:65534:\n`,
  "/etc/hosts": `127.0.0.1 localhost ${HOST_NAME}\n::1 localhost\n`,
};

/** All that a sandbox shows besides its layers and /tmp. */
export interface Policy {
  /** The words of a plan for native/mounts.c. */
  steps: string[];
  environment: Record<string, string>;
}

type PolicyInput = Pick<SandboxSpec, "workspacePath" | "gitPath" | "host" | "hiddenPaths">;

type Entry = { path: string } & (
  { kind: "read" | "hide" } | { kind: "branch"; name: string } | { kind: "link"; destination: string }
);

/** Working a policy out takes longer than opening a sandbox, and a run opens many. */
export class PolicyCache {
  readonly #alwaysHidden: string[];
  readonly #policies = new Map<string, Policy>();
  #clearedAt = performance.now();

  constructor(alwaysHidden: string[]) {
    this.#alwaysHidden = alwaysHidden;
  }

  get({ workspacePath, gitPath, host, hiddenPaths }: PolicyInput): Policy {
    if (performance.now() - this.#clearedAt > POLICY_LIFETIME_MS) {
      this.#policies.clear();
      this.#clearedAt = performance.now();
    }
    const key = JSON.stringify([workspacePath, gitPath, host.path, host.home, hiddenPaths]);
    const policy =
      this.#policies.get(key) ??
      makePolicy({ workspacePath, gitPath, host, hiddenPaths: [...hiddenPaths, ...this.#alwaysHidden] });
    this.#policies.set(key, policy);
    return policy;
  }
}

function makePolicy({ workspacePath, gitPath, host, hiddenPaths }: PolicyInput): Policy {
  const branches = [branch("workspace", workspacePath), ...(gitPath === undefined ? [] : [branch("git", gitPath)])];
  const branchPaths = branches.map(({ path }) => path);
  const home = resolveLinks(resolve(host.home)).path;
  const hidden = hiddenPaths.map((path) => resolveLinks(resolve(path)).path);
  const toolchains = findToolchains({ path: host.path, home, branchPaths });
  const system = realFolders(SYSTEM_FOLDERS);
  const links = [...SYSTEM_FOLDERS.flatMap((path) => resolveLinks(path).links), ...toolchains.links];
  // What lies around a workspace in a private folder is private too, and root's commands could not pass through it.
  const privateFolders = [home, ...branchPaths.flatMap(ancestorsOf).filter(isClosedToOthers)];

  const fromHost = [
    ...[...system, ...toolchains.paths].map((path): Entry => ({ kind: "read", path })),
    ...links.map((link): Entry => ({ kind: "link", ...link })),
  ].filter(({ path }) => !hidden.some((folder) => isWithin(path, folder)));
  const hides = [...hidden, ...privateFolders.filter((path) => !system.includes(path))];
  const entries = [...branches, ...fromHost, ...hides.map((path): Entry => ({ kind: "hide", path }))];

  const texts = Object.entries(GENERATED_FILES).map(([path, text]) => ["text", path, text]);
  return {
    steps: [...FIXED_STEPS, ...arrange(entries), ...texts].flat(),
    environment: { ...ENVIRONMENT, ...toolchains.environment, PATH: searchPath(host.path) },
  };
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

/** Relative entries stay: inside, they lead to the branch's files. So does any other entry that is not shown. */
function searchPath(hostPath: string): string {
  const entries = [...hostPath.split(":"), "/usr/local/bin", "/usr/bin", "/bin", `${HOME}/.local/bin`];
  return [...new Set(entries.filter((entry) => entry !== ""))].join(":");
}

/** Puts outer mounts before inner ones, and leaves out what the mount around it makes needless. */
function arrange(entries: Entry[]): string[][] {
  const steps: string[][] = [];
  const placed = new Map<string, Entry["kind"]>();
  for (const entry of entries.toSorted((a, b) => a.path.length - b.path.length)) {
    const ancestors = entry.path === "/" ? [] : ancestorsOf(entry.path);
    const around = ancestors.map((path) => placed.get(path)).findLast((kind) => kind !== undefined);
    if (placed.has(entry.path) || !isNeeded(entry, around)) continue;
    // A command could rename a plain folder of /tmp, and with it everything that is mounted below.
    const [top, belowTmp] = ancestors;
    if (top === "/tmp" && belowTmp !== undefined && !placed.has(belowTmp)) {
      steps.push(["folder", belowTmp]);
      placed.set(belowTmp, "hide");
    }
    steps.push(stepFor(entry));
    placed.set(entry.path, entry.kind);
  }
  return steps;
}

function isNeeded(entry: Entry, around: Entry["kind"] | undefined): boolean {
  if (entry.kind === "branch") return true;
  if (entry.kind === "hide") return around === "read";
  return around === undefined || around === "hide";
}

function stepFor(entry: Entry): string[] {
  switch (entry.kind) {
    case "branch":
      return ["branch", entry.name, entry.path];
    case "link":
      return ["link", dirname(entry.path), basename(entry.path), entry.destination];
    case "read":
    case "hide":
      return [entry.kind, entry.path];
  }
}
