import { copyFileSync, mkdirSync } from "node:fs";
import { join } from "node:path";
import { execa } from "execa";
import type { Bench } from "../bench.ts";
import { timed } from "../measure.ts";

const docker = async (...args: string[]) => (await execa("docker", args)).stdout.trim();
const run = (image: string) => docker("run", "--detach", "--network", "none", image, "/bin/busybox", "sleep", "86400");

interface Container extends AsyncDisposable {
  id: string;
  /** Commit, run and a first exec, in milliseconds. */
  fork(): Promise<number>;
}

/** A running container with a workspace's files and one change to them. Undefined if there is no engine to ask. */
export async function containerOf(bench: Bench, workspace: string): Promise<Container | undefined> {
  const { BUSYBOX } = process.env;
  if (BUSYBOX === undefined || (await execa("docker", ["info"], { reject: false })).failed) return undefined;
  const system = bench.folder();
  mkdirSync(join(system, "bin"));
  copyFileSync(BUSYBOX, join(system, "bin/busybox"));
  const archive = execa("tar", ["-c", "-C", system, "bin", "-C", workspace, "."], { buffer: false });
  const image = (await archive.pipe("docker", ["import", "-"])).stdout.trim();
  const id = await run(image);
  await docker("exec", id, "/bin/busybox", "touch", "/changed");
  await execa("sync");
  return {
    id,
    async fork() {
      let [copy, branch] = ["", ""];
      const elapsedMs = await timed(async () => {
        copy = await docker("commit", id);
        branch = await run(copy);
        await docker("exec", branch, "/bin/busybox", "true");
      });
      await docker("rm", "--force", branch);
      await docker("rmi", copy);
      return elapsedMs;
    },
    async [Symbol.asyncDispose]() {
      await docker("rm", "--force", id);
      await docker("rmi", image);
    },
  };
}

export const NO_DOCKER = "there is no Docker engine, or BUSYBOX does not name a static busybox to make an image from";
