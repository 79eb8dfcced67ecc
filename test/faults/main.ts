// Usage: main.ts SEED FAULTS LOGS, as root in PID and mount namespaces of its own. Prints one JSON report.
// The seed fixes the faults, their order and their lengths. What they hit depends on timing.
import { setTimeout as sleep } from "node:timers/promises";
import { connect } from "../../client/index.ts";
import { eventually } from "../support/drover.ts";
import { listProcesses } from "../support/sandbox.ts";
import { overlooked } from "./checker/damage.ts";
import { problemsIn } from "./checker/index.ts";
import { leftovers } from "./checker/processes.ts";
import { readEverything } from "./checker/store.ts";
import { startCluster } from "./cluster.ts";
import { FAULTS, strike } from "./faults.ts";
import { seeded } from "./random.ts";
import { countsOf, keepRecords } from "./report.ts";
import { startWorkload } from "./workload.ts";

const [seed, count, logs] = [Number(process.argv[2]), Number(process.argv[3]), process.argv[4]];
const PATIENCE_MS = 180_000;
/** A fault that strikes a cluster which is still down tests nothing. */
const EFFECTS_BETWEEN_ROUNDS = 15;

const seconds = () => Math.round(performance.now() / 1000);
const say = (text: string) => console.error(`seed ${seed}, ${seconds()} s: ${text}`);

const cluster = await startCluster(seed, logs);
process.on("exit", (code) => code === 0 || cluster.keepLogsAndHistories());
await cluster.whole();
const drover = await connect({ env: cluster.env, onProgress: cluster.note });
const workload = await startWorkload(drover, cluster, seed);

async function progress() {
  const wanted = workload.effects() + EFFECTS_BETWEEN_ROUNDS;
  await eventually(() => workload.effects() >= wanted, PATIENCE_MS);
}

/** Summed over the faults: what was under way as each struck. */
const hit = { faultsAmidSteps: 0, steps: 0, outsideCalls: 0, compensations: 0 };
const ends = new Map<string, Promise<unknown>>();
let faults = 0;

async function inflictRound(names: string[]) {
  // Faults of different kinds may overlap. Two of one kind would be one.
  for (const name of names) await ends.get(name);
  const steps = (await cluster.liveRuns().catch(() => [])).filter(({ kind }) => kind !== null).length;
  await Promise.all(
    names.map(async (name) => {
      const random = seeded(seed, `fault ${++faults}`);
      await sleep(random.between(0, 500));
      ends.set(name, (await strike(name, cluster, random)).over);
      const actions = [...cluster.outside.unanswered].map(({ action }) => action);
      hit.faultsAmidSteps += Math.min(steps, 1);
      hit.steps += steps;
      hit.outsideCalls += actions.filter((action) => action !== "undo").length;
      hit.compensations += actions.filter((action) => action === "undo").length;
    }),
  );
}

async function inflictAll() {
  const random = seeded(seed, "faults");
  await progress();
  for (let deck: string[] = []; faults < count; await progress()) {
    if (deck.length === 0) deck = random.shuffled(Object.keys(FAULTS));
    const round = deck.splice(0, Math.min(random.between(2, 4), count - faults));
    await inflictRound(round);
    say(`${faults} of ${count} faults, ${workload.effects()} effects: ${round.join(", ")}`);
  }
}

const stalls: string[] = [];
await inflictAll().catch((error) => stalls.push(`The cluster has not recovered. ${error.message}`));
say("waiting for the runs to end");
const [finished] = await Promise.all([workload.finish(PATIENCE_MS), ...ends.values()]);
// The checker says what is missing or left.
await cluster.whole().catch(() => {});
await eventually(async () => leftovers().length === 0 || sleep(300), 60_000).catch(() => {});

say("checking");
const observed = { ...finished, killed: cluster.killed, processes: listProcesses() };
const snapshot = await readEverything(cluster);
const problems = [...stalls, ...problemsIn(snapshot, observed)];
for (const problem of problems) say(problem);
keepRecords(logs, snapshot, observed);
const report = {
  problems,
  overlooked: overlooked(snapshot, observed, problems),
  faults,
  hit,
  ...countsOf(snapshot, observed),
};
if (problems.length + report.overlooked.length > 0) cluster.keepLogsAndHistories();
await drover.close();
await cluster.stop();
// A call that never returned would keep this process alive.
process.stdout.write(JSON.stringify({ seed, seconds: seconds(), ...report }), () => process.exit(0));
