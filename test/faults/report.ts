import { writeFileSync } from "node:fs";
import { join } from "node:path";
import { Reader, type Snapshot, type Step } from "./checker/store.ts";
import type { Observed } from "./workload.ts";

/** What the workload came to, and the marks that the faults have left on it. */
export function countsOf(snapshot: Snapshot, { acknowledged, requests }: Observed) {
  const store = new Reader(snapshot);
  const runs = [...store.runs.values()];
  const ofKind = (wanted: string) => store.steps.filter(({ kind }) => kind === wanted);
  const cutShort = (steps: Step[]) => steps.filter(({ outcome }) => /was cut short/.test(outcome.text)).length;
  const compensations = ofKind("compensate").filter(({ intent }) => intent.tool === "book");
  return {
    runs: runs.length,
    forks: runs.filter(({ relation }) => relation === "fork").length,
    subtasks: runs.filter(({ is_subtask }) => is_subtask).length,
    steps: store.steps.length,
    stateWrites: snapshot.log.length,
    requests: requests.length,
    callsCutShort: cutShort(ofKind("tool")),
    reverts: ofKind("revert").length,
    incompleteReverts: acknowledged.reverts.filter(({ isComplete }) => !isComplete).length,
    cancelledReverts: ofKind("cancel").filter(({ outcome }) => outcome.notes).length,
    compensations: compensations.length,
    failedCompensations: compensations.filter(({ outcome }) => outcome.isError).length,
    compensationsCutShort: cutShort(compensations),
    heldRepeats: ofKind("hold").length,
    badHandlers: store.calls("misbehave").length,
    steers: ofKind("steer").length,
    queuedSteers: acknowledged.bursts.reduce((sum, { queued }) => sum + queued, 0),
    pauses: ofKind("pause").length,
  };
}

/** All that the checker went by, as one JSON object a line. */
export function keepRecords(folder: string, snapshot: Snapshot, { acknowledged, requests, processes }: Observed) {
  const { runs, queue, intents, log, blobs } = snapshot;
  // Not through a Reader, which stops at a damaged blob.
  const read = (hash: string) => String(blobs.get(hash));
  const steps = snapshot.steps.map(
    ({ run_id, seq, kind, committed_at, intent, outcome, state }) =>
      `{"step":"${run_id}@${seq}","kind":"${kind}","at":${JSON.stringify(committed_at)},"intent":${read(intent)},"outcome":${read(outcome)},"state":${read(state)}}`,
  );
  writeFileSync(join(folder, "steps.jsonl"), steps.join("\n"));
  const { reverts, bursts } = acknowledged;
  for (const [name, rows] of Object.entries({ runs, queue, intents, log, requests, reverts, bursts, processes }))
    writeFileSync(join(folder, `${name}.jsonl`), rows.map((row) => JSON.stringify(row)).join("\n"));
}
