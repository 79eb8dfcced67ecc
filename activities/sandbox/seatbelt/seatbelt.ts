import { once } from "node:events";
import { rmSync, symlinkSync } from "node:fs";
import { mkdir, mkdtemp, realpath, rm, writeFile } from "node:fs/promises";
import { type AddressInfo, createServer, type Socket } from "node:net";
import { homedir } from "node:os";
import { join } from "node:path";
import { execa } from "execa";
import { errorMessage, RefusedError } from "../../../core/errors.ts";
import { isWithin } from "../../../core/paths.ts";
import { resolveLinks } from "../paths.ts";
import { aliasFor, gitVariables, linkTmp, projectVariables, proxyVariables, QUIET_TOOLS, writableOf } from "../plan.ts";
import { privateGitConfigs } from "../policy.ts";
import {
  type Command,
  type CommandResult,
  type EgressHandler,
  type Sandbox,
  SandboxError,
  type SandboxSpec,
} from "../sandbox.ts";
import { findToolchains } from "../toolchains.ts";
import { ProcessGroup } from "./process-group.ts";
import { compileProfile, developerTools, MAC_SYSTEM_PATHS } from "./profile.ts";

const SANDBOX_EXEC = "/usr/bin/sandbox-exec";

const real = (path: string) => resolveLinks(path).path;

/** Seatbelt tells connections apart by their port alone. */
export interface SeatbeltSpec extends SandboxSpec {
  /** The ports of Drover's own servers, which no grant opens. */
  closedPorts?: number[];
}

export async function openSeatbelt(spec: SeatbeltSpec): Promise<Sandbox> {
  if (spec.files.type !== "directory") throw new SandboxError("macOS has no overlay file system.");
  const [relayed] = spec.egress?.relayedPorts ?? [];
  // Seatbelt can open a port, but not lead it through the worker. A crash could then repeat what a command did there.
  if (relayed !== undefined) {
    throw new RefusedError(
      `On macOS, Drover cannot record connections to localhost:${relayed}, and so cannot grant them. ` +
        "Start that server as one of the task's `services`, or run Drover in a Linux virtual machine.",
    );
  }
  const [root, tmp] = [real(spec.files.root), real(spec.tmpDirectory)];
  const [workspace, home] = [join(root, "workspace"), join(root, "home")];
  const originals = [spec.workspacePath, spec.gitPath ?? []].flat();
  const { host, environment } = spec;
  const toolchains = findToolchains({ path: host.path, home: real(host.home), workspacePaths: originals, environment });
  const granted = ["workspace", "git"].flatMap((name) => writableOf(name, spec).map((path) => join(root, name, path)));
  // A port that something else already serves, such as Temporal, is not this run's to reach.
  const ports = await Promise.all((spec.ports ?? []).map(async (port) => ((await isListening(port)) ? [] : [port])));
  const isOpen = (port: number) => !spec.closedPorts?.includes(port);
  const proxy = spec.egress && (await listenFor(spec.egress));
  const profile = compileProfile({
    readable: [
      ...MAC_SYSTEM_PATHS,
      ...(await selectedTools()),
      ...toolchains.paths,
      ...(spec.readable ?? []).map(real),
    ],
    hidden: [...spec.hiddenPaths, ...(environment?.hidden ?? []), ...(await privateGitConfigs(host)), ...originals].map(
      real,
    ),
    own: [root, tmp],
    writable: [...granted, home, tmp],
    outboundPorts: proxy ? [proxy.port] : [],
    servedPorts: ports.flat().filter(isOpen),
    checksCertificates: spec.egress?.hasGrantedHosts,
  });
  const inWorkspace = (path: string) =>
    isWithin(path, spec.workspacePath) ? workspace + path.slice(spec.workspacePath.length) : path;
  linkTmp(spec, home);
  const tmpAlias = aliasFor(tmp);
  const TMPDIR = tmpAlias ?? tmp;
  const own = projectVariables(spec, { home, workspace, tmp: TMPDIR, proxyPort: proxy?.port });
  const PATH = [
    ...own.path,
    ...host.path.split(":").map(inWorkspace),
    "/usr/bin",
    "/bin",
    join(home, ".local/bin"),
  ].join(":");
  const env = {
    ...QUIET_TOOLS,
    ...gitVariables(home),
    ...toolchains.environment,
    ...proxy?.env,
    LANG: "en_US.UTF-8",
    ...own.variables,
    PATH,
    HOME: home,
    TMPDIR,
  };
  if (tmpAlias !== undefined) symlinkSync(tmp, tmpAlias);
  const onClose = () => {
    proxy?.close();
    if (tmpAlias !== undefined) rmSync(tmpAlias, { force: true });
  };
  return new GroupSandbox(root, { wrapper: [SANDBOX_EXEC, ...profile], env, tmpAlias, onClose });
}

/** The words that go before one of the system's programs, so that it reads only `from` and writes only `to`. */
export function confinedToCopy({ from, to }: { from: string; to: string }): string[] {
  const access = { readable: [...MAC_SYSTEM_PATHS, real(from)], own: [real(to)], writable: [real(to)] };
  return [SANDBOX_EXEC, ...compileProfile({ ...access, hidden: [], outboundPorts: [], servedPorts: [] })];
}

let selected: Promise<string[]> | undefined;

/** Asked once, and with no DEVELOPER_DIR, as a command would ask. Empty if no tools are installed. */
function selectedTools(): Promise<string[]> {
  return (selected ??= execa("/usr/bin/xcode-select", ["-p"], { extendEnv: false, env: {}, reject: false }).then(
    ({ failed, stdout }) => (failed ? [] : [developerTools(real(stdout))]),
  ));
}

/** Runs each command as a process group of its own, behind a program that confines it. */
export class GroupSandbox implements Sandbox {
  readonly #groups = new Set<ProcessGroup>();
  readonly #closed = new AbortController();
  #pause: Promise<unknown> | undefined;

  constructor(
    readonly root: string,
    private readonly options: {
      wrapper: string[];
      env: Record<string, string>;
      tmpAlias?: string;
      onClose?: () => void;
    },
  ) {}

  get tmpAlias(): string | undefined {
    return this.options.tmpAlias;
  }

  async run(command: Command): Promise<CommandResult> {
    while (this.#pause) await this.#pause;
    const signal = AbortSignal.any([this.#closed.signal, command.signal ?? []].flat());
    signal.throwIfAborted();
    const argv = [...this.options.wrapper, ...command.argv];
    const env = { ...this.options.env, ...command.env };
    const group = new ProcessGroup({ ...command, argv, env, signal }, join(this.root, "workspace"));
    this.#groups.add(group);
    return group.result.finally(() => this.#groups.delete(group));
  }

  async whilePaused<T>(action: () => Promise<T>): Promise<T> {
    while (this.#pause) await this.#pause;
    for (const group of this.#groups) group.signal("SIGSTOP");
    const result = Promise.resolve().then(action);
    this.#pause = result.catch(() => {});
    return result.finally(() => {
      this.#pause = undefined;
      for (const group of this.#groups) group.signal("SIGCONT");
    });
  }

  readonly isListening = isListening;

  async close(): Promise<void> {
    this.#closed.abort(new SandboxError("The sandbox is closed."));
    this.options.onClose?.();
    await Promise.allSettled([...this.#groups].map(({ result }) => result));
  }
}

async function isListening(port: number): Promise<boolean> {
  return !(await execa("/usr/sbin/lsof", ["-nPt", `-iTCP:${port}`, "-sTCP:LISTEN"], { reject: false })).failed;
}

async function listenFor(
  egress: EgressHandler,
): Promise<{ port: number; env: Record<string, string>; close: () => void }> {
  const sockets = new Set<Socket>();
  const server = createServer({ allowHalfOpen: true }, (socket) => {
    sockets.add(socket.on("close", () => sockets.delete(socket)));
    egress.accept(socket, { type: "proxy" });
  });
  await once(server.listen(0, "127.0.0.1"), "listening");
  const { port } = server.address() as AddressInfo;
  const proxies = proxyVariables(`http://127.0.0.1:${port}`, "localhost,127.0.0.1,::1");
  const close = () => {
    server.close();
    for (const socket of sockets) socket.destroy();
  };
  return { port, env: { ...proxies, NODE_USE_ENV_PROXY: "1" }, close };
}

/** Runs a real command, which must be able to write inside and unable to read or write outside. Never throws. */
export async function probeSeatbelt(
  stateDirectory: string,
): Promise<{ ok: true; enforced: string[] } | { ok: false; problem: string }> {
  try {
    await mkdir(stateDirectory, { recursive: true, mode: 0o700 });
    const directory = await realpath(await mkdtemp(join(stateDirectory, "probe-")));
    await runSelfTest(directory).finally(() => rm(directory, { recursive: true, force: true }));
    const enforced = ["files: Seatbelt", "network: Seatbelt, by port", "time and output limits: the worker"];
    return { ok: true, enforced };
  } catch (error) {
    const cure = "Seatbelt cannot be nested, so start Drover from an ordinary terminal.";
    return { ok: false, problem: `${errorMessage(error)} ${cure}` };
  }
}

async function runSelfTest(directory: string): Promise<void> {
  const root = join(directory, "root");
  const tmpDirectory = join(directory, "tmp");
  const workspacePath = join(directory, "original");
  for (const path of [join(root, "workspace"), tmpDirectory, workspacePath]) await mkdir(path, { recursive: true });
  await writeFile(join(workspacePath, "file"), "");
  const host = { path: "/usr/bin:/bin", home: homedir() };
  const files = { type: "directory", root } as const;
  const sandbox = await openSeatbelt({ files, tmpDirectory, workspacePath, host, hiddenPaths: [] });
  const argv = ["sh", "-c", 'touch inside && ! cat "$0/file" && ! touch "$0/new"', workspacePath];
  const { exitCode, stderr } = await sandbox.run({ argv, timeoutMs: 10_000 }).finally(() => sandbox.close());
  if (exitCode !== 0)
    throw new SandboxError(`A trial command under Seatbelt failed: ${stderr.head.toString().trim()}.`);
}
