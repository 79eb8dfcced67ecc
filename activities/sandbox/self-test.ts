import { once } from "node:events";
import { mkdir, mkdtemp, rm, writeFile } from "node:fs/promises";
import { type AddressInfo, createServer, type Server } from "node:net";
import { homedir } from "node:os";
import { join } from "node:path";
import { execa } from "execa";
import type { Launcher } from "./launcher.ts";
import { type Sandbox, SandboxError, type SandboxFiles } from "./sandbox.ts";

/** A guard that was tried, and held. */
export interface Guard {
  what: string;
  by: string;
}

type Backend = SandboxFiles["type"];

const TIMEOUT_MS = 10_000;
/** Exits with 0 if Node's `net.connect` fails for these options, or if it works when `true` follows. */
const CONNECT = `const [to, isWanted] = JSON.parse(process.argv[1]);
  require("net").connect(to, () => process.exit(isWanted ? 0 : 1)).on("error", () => process.exit(isWanted ? 1 : 0))`;

/** Runs a command in a real sandbox, and unless `quick`, tries its guards on files and listeners made for that. */
export async function runSelfTest(
  launcher: Launcher,
  { stateDirectory, backend, quick }: { stateDirectory: string; backend: Backend; quick: boolean },
): Promise<Guard[]> {
  const directory = await mkdtemp(join(stateDirectory, "probe-"));
  const inDirectory = (name: string): string => join(directory, name);
  try {
    const folders = ["files/workspace/open/folder", "files/home", "upper", "work", "tmp"];
    for (const name of folders) await mkdir(inDirectory(name), { recursive: true });
    for (const name of ["files/workspace/closed", "secret"]) await writeFile(inDirectory(name), "text");
    const layers = {
      lowerDirectories: [inDirectory("files")],
      upperDirectory: inDirectory("upper"),
      workDirectory: inDirectory("work"),
    };
    const sandbox = await launcher.open({
      files: backend === "overlay" ? { type: "overlay", ...layers } : { type: "directory", root: inDirectory("files") },
      tmpDirectory: inDirectory("tmp"),
      workspacePath: "/drover/workspace",
      host: { path: process.env.PATH ?? "", home: homedir() },
      hiddenPaths: [],
      writable: ["open"],
      egress: { relayedPorts: [1], accept: (socket) => socket.destroy() },
    });
    try {
      await tryWork(sandbox, backend);
      return quick ? [] : await tryGuards(sandbox, { backend, directory, abi: await launcher.landlockAbi() });
    } finally {
      await sandbox.close();
    }
  } finally {
    await rm(directory, { recursive: true, force: true });
  }
}

async function tryWork(sandbox: Sandbox, backend: Backend): Promise<void> {
  // Replacing a folder needs extended attributes, without which an overlay still mounts. chmod needs the supervisor.
  const argv = ["sh", "-c", "cd open && rmdir folder && mkdir folder && chmod 700 folder"];
  const { exitCode, stderr } = await sandbox.run({ argv, timeoutMs: TIMEOUT_MS });
  if (exitCode !== 0)
    throw new SandboxError(`The sandbox cannot write the ${backend}: ${stderr.head.toString().trim()}`);
  if (!(await sandbox.isListening(1))) throw new SandboxError("The sandbox cannot look up sockets (CONFIG_INET_DIAG)");
}

async function listen(options: { host: string; port: number } | { path: string }): Promise<Server> {
  const server = createServer((socket) => socket.destroy()).listen(options);
  await once(server, "listening");
  return server;
}

async function tryGuards(
  sandbox: Sandbox,
  place: { backend: Backend; directory: string; abi: number },
): Promise<Guard[]> {
  const { backend, directory, abi } = place;
  const socketName = `\0drover-probe-${process.pid}-${Math.random()}`;
  const servers = await Promise.all([listen({ host: "127.0.0.1", port: 0 }), listen({ path: socketName })]);
  const bystander = execa("sleep", ["60"], { reject: false });
  const fails = (script: string, argument = ""): string[] => ["sh", "-c", `! { ${script}; }`, "sh", argument];
  const connects = (to: unknown, isWanted: boolean) => [
    process.execPath,
    "-e",
    CONNECT,
    JSON.stringify([to, isWanted]),
  ];
  const by = (overlay: string, other: string): string => (backend === "overlay" ? overlay : other);
  const guards = [
    {
      what: "Files outside the grants cannot be read",
      by: by("mount namespace", "Landlock"),
      argv: fails('cat "$1"', join(directory, "secret")),
    },
    {
      what: "Only granted paths can be written",
      by: by("read-only mounts and Landlock", "Landlock"),
      argv: fails("echo >closed || echo >new || rm -f closed"),
    },
    {
      what: "Modes and times of other files cannot be changed",
      by: by("read-only mounts", "seccomp supervisor"),
      argv: fails("chmod 600 closed || touch -c closed"),
    },
    {
      what: "The host's ports cannot be reached",
      by: by("network namespace", "Landlock and seccomp supervisor"),
      argv: connects({ host: "127.0.0.1", port: (servers[0].address() as AddressInfo).port }, false),
    },
    {
      what: "The host's Unix sockets cannot be reached",
      by: by("network namespace", "seccomp supervisor"),
      argv: connects({ path: socketName }, false),
    },
    { what: "Granted ports lead to the worker", by: "relay", argv: connects({ host: "127.0.0.1", port: 1 }, true) },
    {
      what: "The host's processes cannot be signalled or read",
      by: by("PID namespace", abi >= 6 ? "Landlock" : "Landlock and seccomp supervisor"),
      argv: fails('kill -0 "$1" || cat "/proc/$1/environ"', String(bystander.pid)),
    },
  ];
  try {
    for (const { what, argv } of guards) {
      const { exitCode } = await sandbox.run({ argv, timeoutMs: TIMEOUT_MS });
      if (exitCode !== 0) throw new SandboxError(`The sandbox does not enforce this here: ${what}`);
    }
    return [...guards.map(({ what, by }) => ({ what, by })), await tryLimit(sandbox)];
  } finally {
    for (const server of servers) server.close();
    bystander.kill();
    await bystander;
  }
}

async function tryLimit(sandbox: Sandbox): Promise<Guard> {
  const argv = ["sh", "-c", "sleep 5 & sleep 5 & wait"];
  const { exceeded } = await sandbox.run({ argv, limits: { processes: 2 } });
  if (exceeded !== "processes") throw new SandboxError("The sandbox does not stop a command at its limits here");
  return { what: "A command past a limit is killed with all its processes", by: "sampling" };
}
