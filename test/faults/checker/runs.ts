// The runs, their steps, their files and their shared state.
import type { Observed } from "../workload.ts";
import { type Reader, sha256 } from "./store.ts";

/** A sub-task changes no file, and is cancelled when its parent ends or is reverted. */
export function* stuckWork(store: Reader, { cancelled, unanswered }: Observed) {
  for (const { id, status, is_subtask, ancestors } of store.runs.values()) {
    // A revert can take a branch to the step at which its parent was cancelled.
    const isCancelled = [id, ...ancestors.map(({ runId }) => runId)].some((each) => cancelled.has(each));
    const ends = is_subtask ? ["unchanged", "cancelled"] : isCancelled ? ["verified", "cancelled"] : ["verified"];
    const { pause, ending } = store.ownSteps(id).at(-1).state;
    if (!ends.includes(status)) yield `Run ${id} is ${status}. ${pause ?? ending?.summary ?? ""}`;
  }
  for (const { run_id, intervention } of store.snapshot.queue) yield `${run_id} still has queued: ${intervention}`;
  for (const call of unanswered) yield `The owner's ${call} never returned.`;
}

export function* brokenChains(store: Reader) {
  for (const run of store.snapshot.runs) {
    const chain = store.chain(run.id);
    if (chain.length !== run.head + 1) yield `Run ${run.id} has ${chain.length} steps, and its head is ${run.head}.`;
    for (const [index, step] of chain.entries()) {
      const { hash, intent, kind, outcome, parent, seq, state, tree } = step.row;
      const isLinked = seq === index && parent === (chain[index - 1]?.hash ?? null);
      const isTrue = hash === sha256(JSON.stringify({ intent, kind, outcome, parent, seq, state, tree }));
      if (!isLinked || !isTrue) yield `The chain of ${run.id} is broken at step ${index}.`;
      store.walkTranscript(step.state.transcript);
      store.walkTree(tree);
    }
  }
}

/** Each command adds one line to the journal. A lost write leaves it out, and a retry on dirty files adds it twice. */
export function* wrongFiles(store: Reader) {
  for (const run of store.snapshot.runs) {
    const chain = store.chain(run.id);
    for (const { seq, kind, intent, outcome, tree } of store.ownSteps(run.id).filter((step) => step.seq > 0)) {
      const { to, args } = intent;
      const before = store.journal(chain[kind === "revert" ? to : seq - 1].tree);
      const line = kind === "tool" && /echo (t\d+)/.exec(args?.command)?.[1];
      const { exitCode, text } = outcome;
      // One that the full disk stopped may have got that far, or not.
      const allowed = !line || exitCode === undefined ? [""] : exitCode === 0 ? [`${line}\n`] : ["", `${line}\n`];
      if (!allowed.some((added) => store.journal(tree) === before + added))
        yield `Step ${seq} of ${run.id}, a ${kind}, has the wrong journal. ${text ?? ""}`;
    }
  }
}

export function* lostWork(store: Reader, { acknowledged }: Observed) {
  const { runs, steps } = store.snapshot;
  for (const id of acknowledged.runs) if (!runs.some((run) => run.id === id)) yield `Run ${id} is lost.`;
  const stored = new Set(steps.map(({ run_id, seq, hash }) => `${run_id}@${seq} ${hash}`));
  for (const { run, seq, hash } of acknowledged.steps) {
    if (!stored.delete(`${run}@${seq} ${hash}`)) yield `Step ${seq} of ${run} is lost, or was announced twice.`;
  }
}

/** One that was still queued when its run ended is an ignored step. */
export function* wrongSteers(store: Reader, { acknowledged }: Observed) {
  const steers = store.steps
    .filter(({ kind, intent }) => kind === "steer" || (kind === "ignored" && intent.text))
    .map(({ run_id, intent }) => run_id + intent.text);
  if (new Set(steers).size < steers.length) yield "A steer was taken twice.";
  for (const { run, texts } of acknowledged.bursts) {
    const places = texts.map((text) => steers.indexOf(run + text));
    if (places.includes(-1)) yield `${run} lost "${texts[places.indexOf(-1)]}"`;
    else if (places.some((place, index) => place < places[index - 1]))
      yield `${run} took these steers in another order: ${texts.join(" ")}`;
  }
}

export function* wrongState(store: Reader, { acknowledged }: Observed) {
  const { log } = store.snapshot;
  const counts = log.filter(({ key }) => key === "byOwner").map(({ value }) => Number(value));
  if (counts.length !== acknowledged.increments || counts.some((count, index) => count !== index + 1))
    yield `The owner added 1 to a counter ${acknowledged.increments} times, and it went ${counts.join(" ")}.`;
  const written = log.filter(({ run, operation }) => run && operation === "increment");
  const unmatched = written.map(({ run, seq }) => `${run}@${seq}`);
  for (const { run_id, seq, outcome } of store.calls("state_update")) {
    if (outcome.isError) continue;
    const index = unmatched.indexOf(`${run_id}@${seq}`);
    if (index === -1) yield `The write of step ${seq} of ${run_id} is not in the log.`;
    else unmatched.splice(index, 1);
  }
  for (const step of unmatched) yield `The log has a write of ${step} that no step made.`;
}
