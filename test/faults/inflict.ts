import { fileURLToPath } from "node:url";
import { execa } from "execa";

const MAIN = fileURLToPath(new URL("main.ts", import.meta.url));

/** For Jest. `inflict` gives up just before, since its error shows how far the test got. */
export const timeLimit = (faults: number) => 300_000 + faults * 30_000;

/** Runs the fault test in namespaces that end with it, so that it can neither leave a process behind nor hit another's. */
export async function inflict({ seed, faults }: { seed: number; faults: number }) {
  const asRoot = process.geteuid() === 0 ? [] : ["--map-current-user", "--keep-caps"];
  const namespaces = [...asRoot, "--mount", "--pid", "--mount-proc", "--kill-child"];
  // The shell is the first process, and reaps the orphans.
  const command = ["sh", "-c", '"$@"; exit', "sh", process.execPath, "--import", "tsx", MAIN, `${seed}`, `${faults}`];
  const options = { env: process.env, killSignal: "SIGKILL", timeout: timeLimit(faults) - 10_000 } as const;
  const { stdout } = await execa("unshare", [...namespaces, ...command], options);
  return JSON.parse(stdout);
}
