import { join } from "node:path";
import { execa } from "execa";
import { currentBuild } from "../stack/build.ts";
import { backgroundEnvironment } from "../stack/environment.ts";
import type { Context } from "./context.ts";

/** Runs a worker as a child of this process, with the caller's keys to fall back on. Returns its exit code. */
export async function serve({ env, settings, stack }: Context): Promise<number> {
  const { node, dist } = currentBuild();
  const servers = backgroundEnvironment({ ...settings, databaseUrl: stack.databaseUrl, temporal: stack.temporal });
  const worker = execa(node, [join(dist, "worker.js")], {
    env: { ...env, ...servers },
    extendEnv: false,
    stdio: "inherit",
    reject: false,
  });
  const stop = () => worker.kill("SIGTERM");
  process.on("SIGINT", stop).on("SIGTERM", stop);
  const { exitCode = 1 } = await worker;
  process.off("SIGINT", stop).off("SIGTERM", stop);
  return exitCode;
}
