import { availableParallelism, cpus, release } from "node:os";
import { Bench } from "./bench.ts";
import { benchForks, benchForkScale } from "./forks.ts";
import { benchGate } from "./gate.ts";
import { benchInspector } from "./inspector.ts";
import type { Result } from "./measure.ts";
import { benchDirectory, benchSandbox } from "./sandbox.ts";
import { benchDisk, benchLongRun, benchManyRuns } from "./scale.ts";
import { benchState } from "./state.ts";
import { benchImport, benchList, benchMemory, benchSteps } from "./steps.ts";
import { benchSuites } from "./suites.ts";
import { benchSupervision } from "./supervision.ts";

/** `npm run bench -- forks steps` runs only those. */
const GROUPS: Record<string, (bench: Bench) => Promise<Result[]>> = {
  steps: benchSteps,
  import: benchImport,
  forks: benchForks,
  "fork-scale": benchForkScale,
  list: benchList,
  sandbox: benchSandbox,
  suites: benchSuites,
  gate: benchGate,
  supervision: benchSupervision,
  state: benchState,
  inspector: benchInspector,
  directory: benchDirectory,
  memory: benchMemory,
  disk: benchDisk,
  "many-runs": benchManyRuns,
  "long-run": benchLongRun,
};

function row({ name, ours, baseline, unit, ratio, target, met }: Result): string {
  const figure = (value: number | undefined, suffix: string) =>
    value === undefined ? "" : `${Number(value.toPrecision(3))}${suffix}`;
  const verdict = met === undefined ? "" : met ? "met" : "MISSED";
  return `| ${[name, figure(ours, ` ${unit}`), figure(baseline, ` ${unit}`), figure(ratio, "×"), target, verdict].join(" | ")} |`;
}

const wanted = process.argv.slice(2);
const unknown = wanted.find((name) => !(name in GROUPS));
if (unknown !== undefined)
  throw new Error(`There is no group "${unknown}". The groups are ${Object.keys(GROUPS).join(", ")}.`);

/** Each gets a new stack. On a used one, the worker would free other groups' layers while these weigh the home. */
const WEIGH_THE_HOME = ["forks", "disk", "long-run"];

const chosen = Object.entries(GROUPS).filter(([name]) => wanted.length === 0 || wanted.includes(name));
const sharing = chosen.filter(([name]) => !WEIGH_THE_HOME.includes(name));
const alone = chosen.filter(([name]) => WEIGH_THE_HOME.includes(name)).map((group) => [group]);

console.log(`${availableParallelism()} cores (${cpus()[0]?.model}), kernel ${release()}, Node ${process.version}\n`);
console.log("| Measure | Drover | Baseline | Ratio | Target | |\n|---|---|---|---|---|---|");
for (const groups of [sharing, ...alone].filter(({ length }) => length > 0)) {
  await using bench = await Bench.open();
  for (const [, measure] of groups) {
    for (const result of await measure(bench)) {
      console.log(row(result));
      if (result.met === false) process.exitCode = 1;
    }
  }
}
// The launchers of the mounts that were made here would keep this process alive.
process.exit();
