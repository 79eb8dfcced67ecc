import { join } from "node:path";
import { fileURLToPath } from "node:url";
import { execaNode } from "execa";
import { eventually } from "./drover.ts";
import { scratch, sharedEnv } from "./shared-stack.ts";

const WORKER = fileURLToPath(new URL("../../dist/worker.js", import.meta.url));

/** A worker with a home of its own, on the servers that `env` names. */
export async function startWorker(env: NodeJS.ProcessEnv) {
  const home = join(scratch(), "home");
  const child = execaNode(WORKER, { env: { ...sharedEnv, DROVER_HOME: home, ...env }, nodeOptions: [], reject: false });
  let output = "";
  child.stdout.on("data", (chunk) => (output += chunk));
  const logs = () =>
    output
      .split("\n")
      .slice(0, -1)
      .map((line) => JSON.parse(line));
  const logged = (message: string) => eventually(() => logs().find(({ msg }) => msg === message));
  await Promise.race([logged("ready"), child.then(({ stderr }) => Promise.reject(new Error(stderr)))]);
  return { child, pid: child.pid!, home, logs, logged };
}
