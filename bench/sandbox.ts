import { rmSync } from "node:fs";
import { join } from "node:path";
import { execa } from "execa";
import { errorMessage } from "../core/errors.ts";
import { oneLine } from "../core/text.ts";
import { baselineScript } from "./baselines/packages.ts";
import type { Bench } from "./bench.ts";
import { faster, median, reported, type Result, sideBySide, timed } from "./measure.ts";
import { mounterOf, runTrue, timeFork, withStore } from "./mounts.ts";

export async function benchSandbox(bench: Bench): Promise<Result[]> {
  const directory = await bench.files(100);
  const theirs = await baselineScript("sandbox-runtime.mjs", [directory]);
  return withStore(bench, async (store) => {
    const mount = await (await mounterOf(bench, store, { backend: "overlay", directory }))();
    const ours = async () => {
      const samples: number[] = [];
      while (samples.length < 15) samples.push(await timed(() => runTrue(mount)));
      return median(samples);
    };
    try {
      const cost = await sideBySide(3, { ours, theirs });
      return [faster(5, "A sandboxed `true`, against sandbox-runtime as a library", [cost.ours, cost.theirs])];
    } catch (error) {
      console.error(
        `Not compared with sandbox-runtime, which needs bubblewrap, socat and ripgrep: ${oneLine(errorMessage(error), 400)}`,
      );
      return [reported("A sandboxed `true`", await ours())];
    } finally {
      await mount.close();
    }
  });
}

export function benchDirectory(bench: Bench): Promise<Result[]> {
  return withStore(bench, async (store) => {
    const directory = await bench.files(10_000);
    const mount = await mounterOf(bench, store, { backend: "directory", directory });
    const copy = join(bench.folder(), "copy");
    const cost = await sideBySide(9, {
      fork: () => timeFork(mount),
      copy: () => timed(() => execa("cp", ["-a", directory, copy])).finally(() => rmSync(copy, { recursive: true })),
    });
    const results = [faster(5, "A warm fork of 10,000 files on `directory`, against `cp -a`", [cost.fork, cost.copy])];
    for (const count of [10_000, 200_000]) {
      const mounted = await (
        await mounterOf(bench, store, { backend: "directory", directory: await bench.files(count) })
      )();
      const { signal } = new AbortController();
      const { step } = await sideBySide(5, {
        step: () => timed(() => runTrue(mounted).then(() => mounted.snapshot(store.blobs.batch(), signal))),
      });
      await mounted.close();
      results.push(
        reported(`A command and its snapshot on \`directory\`, at ${count.toLocaleString("en")} files`, step),
      );
    }
    return results;
  });
}
