import { mkdir, mkdtemp, realpath, rm, writeFile } from "node:fs/promises";
import { homedir } from "node:os";
import { join } from "node:path";
import { errorMessage } from "../../../core/errors.ts";
import { SandboxError } from "../wire.ts";
import { openSeatbelt } from "./index.ts";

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
  const [root, tmpDirectory, workspacePath] = [
    join(directory, "root"),
    join(directory, "tmp"),
    join(directory, "original"),
  ];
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
