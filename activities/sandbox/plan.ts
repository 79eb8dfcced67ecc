import { randomBytes } from "node:crypto";
import {
  chmodSync,
  closeSync,
  constants,
  existsSync,
  fstatSync,
  openSync,
  rmSync,
  symlinkSync,
  unlinkSync,
} from "node:fs";
import { basename, dirname, isAbsolute, join, normalize } from "node:path";
import { orUndefined, unlessCode, UsageError } from "../../core/errors.ts";
import { ancestorsOf, outermost } from "../../core/paths.ts";
import {
  AGENT_ID,
  CANONICAL_HOME,
  HOME,
  PROXY_PORT,
  resolveEnvironment,
  TMPDIR,
  WORKSPACE,
} from "../../core/sandbox/environment.ts";
import { GIT_FILES } from "../../store/git/home.ts";
import { sourceDirectory } from "../../store/native/compile.ts";
import { DEVICES, type Entry, mayRead, type ReadPolicy } from "./policy.ts";
import { egressPorts } from "./relay.ts";
import { type EgressHandler, type OverlayFiles, SandboxDiedError, type SandboxSpec } from "./sandbox.ts";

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
  files: HeldFiles;
}

/** The worker's hold on the files of one sandbox. */
interface HeldFiles {
  readonly root: string;
  /** Takes the holder's process id and its answer to the plan. */
  attach(pid: string, answer: string[]): { ownAddresses: string[] };
  /** Before the holder ends. */
  detach(): void;
  /** After the holder has ended. */
  cleanUp(): Promise<void>;
}

const HOST_NAME = "drover";
const SHOWN_PRELOAD = "/drover/proxy-fetch.cjs";

const FIXED_STEPS = [
  ["writable", "home", CANONICAL_HOME],
  ["devices", "/dev"],
  ...DEVICES.map((name) => ["device", `/dev/${name}`]),
  ["terminals", "/dev/pts"],
  ["memory", "/dev/shm"],
  ["link", "/dev", "ptmx", "pts/ptmx"],
  ["link", "/dev", "fd", "/proc/self/fd"],
  ...["stdin", "stdout", "stderr"].map((name, fd) => ["link", "/dev", name, `/proc/self/fd/${fd}`]),
  ["link", "/var", "tmp", "/tmp"],
];

const GENERATED_FILES = {
  "/etc/passwd": `agent:x:${AGENT_ID}:${AGENT_ID}::${CANONICAL_HOME}:/bin/sh\nnobody:x:65534:65534::/nonexistent:/bin/false\n`,
  "/etc/group": `agent:x:${AGENT_ID}:\nnogroup:x:65534:\n`,
  "/etc/hosts": `127.0.0.1 localhost ${HOST_NAME}\n::1 localhost\n`,
};

/** For native/mounts.c. */
export function planOverlay(spec: SandboxSpec, files: OverlayFiles, policy: ReadPolicy, link: string): Plan {
  const { upperDirectory, workDirectory, lowerDirectories } = files;
  const steps = [
    ["overlay", upperDirectory, workDirectory, String(lowerDirectories.length), ...lowerDirectories],
    ["write", spec.tmpDirectory, "/tmp"],
    ...FIXED_STEPS,
    ...(spec.egress?.hasGrantedHosts ? [["show", FETCH_PRELOAD, SHOWN_PRELOAD]] : []),
    ...pinnedInTmp(policy.entries).map((folder) => ["folder", folder]),
    ...policy.entries.flatMap((entry) => stepsFor(entry, spec)),
    ...Object.entries(GENERATED_FILES).map(([path, text]) => ["text", path, text]),
  ];
  return {
    identity: [String(AGENT_ID), HOST_NAME],
    workspace: spec.workspacePath,
    words: [spec.workspacePath, ...steps.flat()],
    // Inside, an entry that is relative or lies in the workspace leads to the run's files.
    pathEntries: spec.host.path.split(":"),
    variables: { HOME: CANONICAL_HOME, TMPDIR: "/tmp" },
    fetchPreload: SHOWN_PRELOAD,
    files: holdOverlay(files, link),
  };
}

/** A command could rename a plain folder of /tmp, and with it everything that is mounted below. */
function pinnedInTmp(entries: Entry[]): string[] {
  const folders = entries.flatMap(({ path }) => (path.startsWith("/tmp/") ? ancestorsOf(path).slice(1, 2) : []));
  return [...new Set(folders)].filter((folder) => !entries.some(({ path }) => path === folder));
}

function stepsFor(entry: Entry, spec: SandboxSpec): string[][] {
  switch (entry.kind) {
    case "replace": {
      const { name, path } = entry;
      const writable = writableOf(name, spec);
      if (writable.includes(".")) return [["writable", name, path]];
      return [["sealed", name, path], ...writable.map((part) => ["grant", name, part, join(path, part)])];
    }
    case "link":
      return [["link", dirname(entry.path), basename(entry.path), entry.destination]];
    case "read":
    case "hide":
      return [[entry.kind, entry.path]];
  }
}

/** `link` becomes the root: a descriptor's number is used again after close, and a name of its own is not. */
function holdOverlay({ workDirectory }: OverlayFiles, link: string): HeldFiles {
  let overlayFd: number | undefined;
  return {
    root: link,
    attach(pid, [fd, device]) {
      try {
        overlayFd = openSync(`/proc/${pid}/fd/${fd}`, constants.O_RDONLY | constants.O_DIRECTORY);
      } catch (error) {
        throw new SandboxDiedError(error);
      }
      if (String(fstatSync(overlayFd).dev) !== device) throw new SandboxDiedError();
      symlinkSync(`/proc/${process.pid}/fd/${overlayFd}`, link);
      return { ownAddresses: [] };
    },
    detach() {
      rmSync(link, { force: true });
      if (overlayFd !== undefined) closeSync(overlayFd);
    },
    async cleanUp() {
      // The kernel leaves folders there with mode 000, which an ordinary user could not remove.
      for (const name of ["work", "work/incompat", "work/incompat/volatile"]) {
        const path = join(workDirectory, name);
        if (existsSync(path)) chmodSync(path, 0o700);
      }
    },
  };
}

/** The writable paths within `workspace/` or `git/`, of which none holds another. "." is all of it. */
export function writableOf(folder: string, { writable = ["."] }: Pick<SandboxSpec, "writable">): string[] {
  const paths = writable.map(normalizeWritable);
  if (paths.includes(".")) return ["."];
  if (folder === "git") return paths.includes(".git") ? ["."] : [];
  return outermost(paths);
}

function normalizeWritable(path: string): string {
  const normal = normalize(path).replace(/\/$/, "");
  if (path === "" || isAbsolute(path) || normal.split("/").includes("..")) {
    throw new UsageError(`"${path}" cannot be made writable. Name a path inside the workspace, relative to it.`);
  }
  return normal;
}

/** Nobody is there to answer a question or to page through output. */
export const QUIET_TOOLS = {
  // Suites that test their own colours or cursor fail under "dumb". Every system has an entry for this one.
  TERM: "xterm-256color",
  PAGER: "cat",
  GIT_EDITOR: "true",
  GIT_TERMINAL_PROMPT: "0",
  // Else `npm test` asks the registry for news, which counts as an outside action wherever that host is granted.
  npm_config_update_notifier: "false",
};

const FIXED_VARIABLES = { USER: "agent", LOGNAME: "agent", LANG: "C.UTF-8", ...QUIET_TOOLS };

const CERTIFICATE_VARIABLES = [
  "SSL_CERT_FILE",
  "SSL_CERT_DIR",
  "NODE_EXTRA_CA_CERTS",
  "REQUESTS_CA_BUNDLE",
  "CURL_CA_BUNDLE",
];

interface Sources {
  spec: SandboxSpec;
  plan: Plan;
  policy: ReadPolicy;
  /** Further addresses at which its commands may find their own listeners. */
  ownAddresses: string[];
}

/** The variables that every command of a sandbox starts with. */
export function environmentOf(sources: Sources): Record<string, string> {
  const { spec, plan, policy } = sources;
  const { HOME: home, TMPDIR: tmp } = plan.variables;
  const own = projectVariables(spec, { home, tmp, workspace: plan.workspace, proxyPort: egressPorts(spec.egress)[0] });
  const entries = [...own.path, ...plan.pathEntries, "/usr/local/bin", "/usr/bin", "/bin", `${home}/.local/bin`];
  const PATH = [...new Set(entries.filter((entry) => entry !== ""))].join(":");
  const network = spec.egress && networkVariables(spec.egress, sources);
  const variables = {
    ...FIXED_VARIABLES,
    ...gitVariables(home),
    ...plan.variables,
    ...policy.environment,
    ...own.variables,
    ...network,
    PATH,
  };
  const nodeOptions = [own.variables.NODE_OPTIONS, network?.NODE_OPTIONS].filter(Boolean).join(" ");
  return nodeOptions === "" ? variables : { ...variables, NODE_OPTIONS: nodeOptions };
}

/** What the project's ecosystems ask for, in a sandbox that has its folders at these paths. */
export function projectVariables(
  { environment, egress, files }: SandboxSpec,
  places: { home: string; workspace: string; tmp: string; proxyPort: number | undefined },
): ReturnType<typeof resolveEnvironment> {
  const network = egress?.hasGrantedHosts ? "online" : "offline";
  const { home, workspace, tmp, proxyPort = 0 } = places;
  return resolveEnvironment(environment, {
    conditions: files.type === "directory" ? [network, "relocated"] : [network],
    places: { [HOME]: home, [WORKSPACE]: workspace, [TMPDIR]: tmp, [PROXY_PORT]: String(proxyPort) },
  });
}

function networkVariables(egress: EgressHandler, { plan, policy, ownAddresses }: Sources): Record<string, string> {
  const direct = ["localhost", "127.0.0.1", "::1", "0.0.0.0", ...ownAddresses];
  const variables = proxyVariables(`http://127.0.0.1:${egressPorts(egress)[0]}`, direct.join(","));
  // The rest slows the start of Node, and is of no use with no host to reach.
  if (!egress.hasGrantedHosts) return variables;
  const certificates = CERTIFICATE_VARIABLES.flatMap((name): [string, string][] => {
    const path = process.env[name];
    return path?.startsWith("/") && mayRead(policy, path) ? [[name, path]] : [];
  });
  const node = { NODE_USE_ENV_PROXY: "1", NODE_OPTIONS: `--require "${plan.fetchPreload.replace(/["\\]/g, "\\$&")}"` };
  return { ...variables, ...Object.fromEntries(certificates), ...node };
}

export function proxyVariables(url: string, direct: string): Record<string, string> {
  return { HTTP_PROXY: url, HTTPS_PROXY: url, NO_PROXY: direct, http_proxy: url, https_proxy: url, no_proxy: direct };
}

/** Git reads the clean copy of the user's system settings, and not those of the worker's machine. */
export function gitVariables(home: string): Record<string, string> {
  return { GIT_CONFIG_SYSTEM: `${home}/${GIT_FILES.system}` };
}

/** A socket's path has 103 bytes at most on macOS and 107 on Linux, and programs add up to 60 of their own to TMPDIR. */
const LONGEST_TMPDIR_BYTES = 43;

/** Where to make a link that stands for this temporary folder, if its own path is too long. */
export function aliasFor(tmp: string): string | undefined {
  return Buffer.byteLength(tmp) > LONGEST_TMPDIR_BYTES ? `/tmp/drover-${randomBytes(8).toString("hex")}` : undefined;
}

/** Leads the caches that tools keep in TMPDIR to the private home, which is at `home` in this sandbox. */
export function linkTmp({ environment, tmpDirectory }: SandboxSpec, home: string): void {
  for (const [name, place] of Object.entries(environment?.tmpLinks ?? {})) {
    const path = join(tmpDirectory, name);
    // An earlier command may have put a folder there, and then keeps it.
    orUndefined(() => {
      // Not `rmSync`, which would walk into a folder that the last sandbox puts there at this moment.
      unlessCode(["ENOENT"], () => unlinkSync(path));
      symlinkSync(join(home, place), path);
    });
  }
}
