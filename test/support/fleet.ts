import { randomInt } from "node:crypto";
import { join } from "node:path";
import { execaNode } from "execa";
import { freePort as freeFrom } from "../../client/stack/parts/addresses.ts";
import { CLI, eventually } from "./drover.ts";
import { scratch, sharedEnv } from "./shared-stack.ts";

/** `drover worker` with a home of its own, on the servers that `env` names. */
export function spawnWorker(env: NodeJS.ProcessEnv) {
  const home = env.DROVER_HOME ?? join(scratch(), "home");
  const child = execaNode(CLI, ["worker"], {
    env: { ...sharedEnv, DROVER_HOME: home, ...env },
    nodeOptions: [],
    ipc: false,
    forceKillAfterDelay: false,
    reject: false,
  });
  let output = "";
  child.stdout.on("data", (chunk) => (output += chunk));
  const logs = () =>
    output
      .split("\n")
      .slice(0, -1)
      .map((line) => JSON.parse(line));
  const logged = (message: string) => eventually(() => logs().find(({ msg }) => msg === message) ?? child.exitCode);
  return { child, pid: child.pid!, home, logs, logged };
}

/** The same, once it is ready. */
export async function startWorker(env: NodeJS.ProcessEnv) {
  const worker = spawnWorker(env);
  const { worker: id } = await worker.logged("ready");
  if (id === undefined) throw new Error((await worker.child).stderr);
  return { ...worker, id };
}

/** Apart from the ports of the stacks and their inspectors, which are free while those restart. */
let nextPort = randomInt(10_000, 14_900);

/** Never the same one twice, since the first may not be taken yet. */
export const freePort = () => freeFrom(nextPort++);
