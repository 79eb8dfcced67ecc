import { createInterface } from "node:readline";
import { execa } from "execa";
import { oneLine } from "../../core/text.ts";

/**
 * Descriptor 3 leads to the worker, which never writes to it. When it closes, even by the worker's being killed, the
 * whole process group goes.
 */
const WATCHDOG = '{ read -r _ <&3; kill -s KILL 0; } >/dev/null 2>&1 & exec "$@" 3<&-';
const KEPT_ERROR_LENGTH = 4000;

export interface Child {
  /** Resolves with how it ended and its last errors, once all its output has been read. */
  exited: Promise<string>;
  /** Ends it and all that it started. */
  kill(): void;
}

export interface SpawnOptions {
  cwd: string;
  env: Record<string, string>;
  input: string;
  onLine: (line: string) => void;
}

/** Starts a program that cannot outlive this process. */
export function spawnWithWatchdog(argv: string[], { cwd, env, input, onLine }: SpawnOptions): Child {
  const child = execa("/bin/sh", ["-c", WATCHDOG, "sh", ...argv], {
    cwd,
    env,
    extendEnv: false,
    detached: true,
    buffer: false,
    reject: false,
    stdio: ["pipe", "pipe", "pipe", "pipe"],
  });
  const kill = () => void child.stdio[3].destroy();
  let errors = "";
  child.stdin.end(input);
  child.stderr.setEncoding("utf8").on("data", (chunk: string) => (errors = (errors + chunk).slice(-KEPT_ERROR_LENGTH)));
  createInterface({ input: child.stdout }).on("line", onLine);
  child.once("exit", kill);
  const exited = child.then(({ exitCode, signal }) => {
    const lastLines = errors.trim().split("\n").slice(-3).join(" ");
    return oneLine(`${signal ?? `exit code ${exitCode}`}${lastLines && `: ${lastLines}`}`, 700);
  });
  return { exited, kill };
}
