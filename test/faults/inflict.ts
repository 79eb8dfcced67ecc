import { mkdtempSync, rmSync } from "node:fs";
import { tmpdir } from "node:os";
import { join } from "node:path";
import { fileURLToPath } from "node:url";
import { execa } from "execa";

const MAIN = fileURLToPath(new URL("main.ts", import.meta.url));

/** For Jest. `inflict` gives up just before, since its error shows how far the test got. */
export const timeLimit = (faults: number) => 480_000 + faults * 30_000;

/**
 * Runs the fault test in namespaces that end with it, so that it can neither leave a process behind nor hit another's.
 * Unless it passes, its logs and records are kept.
 */
export async function inflict({
  seed,
  faults,
  showsProgress = false,
}: {
  seed: number;
  faults: number;
  showsProgress?: boolean;
}) {
  const logs = mkdtempSync(join(tmpdir(), `drover-faults-${seed}-`));
  const asRoot = process.geteuid() === 0 ? [] : ["--map-current-user", "--keep-caps"];
  const namespaces = [...asRoot, "--mount", "--pid", "--ipc", "--mount-proc", "--kill-child"];
  const main = [process.execPath, "--import", "tsx", MAIN, `${seed}`, `${faults}`, logs];
  // The shell is the first process, and reaps the orphans.
  const { stdout } = await execa("unshare", [...namespaces, "sh", "-c", '"$@"; exit', "sh", ...main], {
    env: process.env,
    stderr: showsProgress ? ["pipe", "inherit"] : "pipe",
    killSignal: "SIGKILL",
    timeout: timeLimit(faults) - 10_000,
  });
  const report = JSON.parse(stdout);
  if (report.problems.length + report.overlooked.length === 0) rmSync(logs, { recursive: true });
  else process.stderr.write(`The logs and records of seed ${seed} are in ${logs}.\n`);
  return report;
}
