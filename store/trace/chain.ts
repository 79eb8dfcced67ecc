import { errorMessage } from "../../core/errors.ts";
import type { Hash } from "../../core/json.ts";
import { sha256, stepHash } from "../blobs/hash.ts";
import type { Store } from "../store.ts";
import type { Run } from "./runs.ts";
import { headPosition, stepRecords } from "./steps.ts";

const PAGE = 200;

/** Computes every step's hash again, from the bytes of the records that it names. `hashes` is indexed by step. */
export async function checkChain(store: Store, run: Run): Promise<{ hashes: Hash[]; problems: string[] }> {
  const head = (await headPosition(store, run)).step.seq;
  const hashes: Hash[] = [];
  const problems: string[] = [];
  for (let first = 0; first <= head; first += PAGE) {
    const steps = await stepRecords(store, run, first, Math.min(first + PAGE - 1, head));
    const read = await store.blobs.readMany(
      steps.flatMap(({ intent, outcome, state, tree }) => [intent, outcome, state, tree]),
    );
    for (const step of steps) {
      hashes[step.seq] = step.hash;
      const report = (problem: string) => problems.push(`Step ${step.seq} ${problem}`);
      if (step.parent !== (hashes[step.seq - 1] ?? null)) report("does not follow from the step before it.");
      if (stepHash(step) !== step.hash) report("does not match its hash.");
      for (const part of ["intent", "outcome", "state", "tree"] as const) {
        try {
          if (sha256(read(step[part])) !== step[part]) report(`has had its ${part} altered.`);
        } catch (error) {
          report(`lacks its ${part}. ${errorMessage(error)}`);
        }
      }
    }
  }
  return { hashes, problems };
}
