// Usage: main.ts SEED FAULTS, as root in PID and mount namespaces of its own. Prints one JSON report.
// The seed fixes the faults, their order and their lengths. What they hit depends on timing.
import { setTimeout as sleep } from "node:timers/promises";
import { connect } from "../../client/index.ts";
import { eventually } from "../support/drover.ts";
import { leftovers, type Observed, problemsIn, readEverything, type Snapshot } from "./checker.ts";
import { FAULTS, startCluster } from "./cluster.ts";
import { seeded } from "./random.ts";
import { startWorkload } from "./workload.ts";

const [seed, count] = process.argv.slice(2).map(Number);
const PATIENCE_MS = 180_000;
/** A fault that strikes a cluster which is still down tests nothing. */
const STEPS_BETWEEN_ROUNDS = 15;

const say = (text) => console.error(`${new Date().toISOString()} ${text}`);

const cluster = await startCluster();
await cluster.whole();
const drover = await connect({ env: cluster.env });
const workload = await startWorkload(drover, seed);
const { steps } = workload.acknowledged;

async function progress() {
  const wanted = steps.length + STEPS_BETWEEN_ROUNDS;
  await eventually(() => steps.length >= wanted, PATIENCE_MS);
}

const random = seeded(seed, "faults");
const struck: string[] = [];
await eventually(workload.isInFullSwing, PATIENCE_MS);
for (let deck: string[] = []; struck.length < count;) {
  if (deck.length === 0) deck = random.shuffled(Object.keys(FAULTS));
  const round = deck.splice(0, Math.min(random.between(1, 3), count - struck.length));
  say(`after ${steps.length} steps: ${round.join(", ")}`);
  await Promise.all(
    round.map(async (name) => {
      const own = seeded(seed, `fault ${struck.push(name)}`);
      await sleep(own.between(0, 1000));
      await FAULTS[name](cluster, own);
    }),
  );
  await progress();
}
await cluster.whole();
say("waiting for the runs to end");
await workload.finish(PATIENCE_MS);
say("checking");
await eventually(() => leftovers().length === 0, 60_000).catch(() => {});

/** A checker that finds nothing proves nothing, unless it does find damage that is planted for it. */
function overlooked(snapshot: Snapshot, observed: Observed) {
  const [large] = [...snapshot.blobs].find(([, content]) => content?.length === 200_000) ?? [];
  const planted = {
    "a lost step": [{ ...snapshot, steps: snapshot.steps.slice(0, -1) }, observed],
    "a damaged file": [{ ...snapshot, blobs: new Map(snapshot.blobs).set(large, Buffer.from("x")) }, observed],
    "a lost write": [{ ...snapshot, log: snapshot.log.slice(1) }, observed],
    "a repeated action": [snapshot, { ...observed, posts: [...observed.posts, ...observed.posts] }],
  };
  return Object.keys(planted).filter((name) => problemsIn(...planted[name]).length === 0);
}

const snapshot = await readEverything(cluster);
const stepsOfKind = (wanted) => snapshot.steps.filter(({ kind }) => kind === wanted).length;
const report = {
  problems: [...problemsIn(snapshot, workload), ...leftovers()],
  overlooked: overlooked(snapshot, workload),
  faults: struck.length,
  runs: snapshot.runs.length,
  steps: snapshot.steps.length,
  ...Object.fromEntries(["fork", "revert", "steer", "pause"].map((kind) => [`${kind}s`, stepsOfKind(kind)])),
  outsideActions: workload.posts.length,
  stateWrites: snapshot.log.length,
};
say("stopping");
await drover.close();
await cluster.stop();
console.log(JSON.stringify(report));
