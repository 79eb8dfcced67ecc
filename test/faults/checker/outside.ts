// What the outside server has seen, against what the steps say.
import type { Observed } from "../workload.ts";
import { keyOf, type Reader, type Step } from "./store.ts";

const hasSucceeded = ({ outcome }: Step) => !outcome.isError;
const isUnknown = ({ outcome }: Step) => outcome.fate === "unknown";
const isUndone = ({ status }) => status === "undone" || status === "undone_earlier";

/** The keys of the calls for which the server has carried out such a request. */
const done = ({ requests }: Observed, ...actions: string[]) =>
  new Set(requests.flatMap(({ action, key, isDone }) => (isDone && actions.includes(action) ? key : [])));

/** A fork or a revert may rightly post again, but then as a step of its own. */
export function* repeatedPosts(store: Reader, { requests }: Observed) {
  const posts = requests.flatMap(({ action, token }) => (action === "post" ? token : []));
  const tokenOf = ({ intent }: Step) => /\/post\/(t\d+)/.exec(intent.args.command)?.[1];
  const commands = store.calls("bash").filter(tokenOf);
  for (const token of new Set([...posts, ...commands.map(tokenOf)])) {
    const steps = commands.filter((step) => tokenOf(step) === token);
    const received = posts.filter((post) => post === token).length;
    const succeeded = steps.filter(({ outcome }) => outcome.exitCode === 0).length;
    if (received > steps.length || received < succeeded)
      yield `${token} arrived ${received} times, for ${steps.length} steps of which ${succeeded} succeeded.`;
    for (const [index, { run_id, seq }] of steps.entries()) {
      const previous = steps.slice(0, index).findLast((step) => step.run_id === run_id);
      const between = previous && store.ownSteps(run_id).filter((step) => step.seq > previous.seq && step.seq < seq);
      if (between?.every(({ kind }) => kind !== "revert"))
        yield `${run_id} sent ${token} twice with no revert between.`;
    }
  }
}

/** Only a reversible tool may be called again for one step, or with no step to show for it. */
export function* wrongCalls(store: Reader, observed: Observed) {
  const steps = new Map(store.calls("book", "mail").map((step) => [step.key, step]));
  for (const { action, token, key } of observed.requests) {
    if (action !== "book" && action !== "mail") continue;
    const { intent, outcome } = steps.get(key) ?? {};
    if (intent?.args.token !== token || outcome.fate === "denied") yield `No step allows the ${action} of ${key}.`;
    steps.delete(key);
  }
  const landed = done(observed, "book", "mail", "look");
  for (const step of store.calls("book", "mail", "look")) {
    if (hasSucceeded(step) && !landed.has(step.key)) yield `The call of ${step.key} succeeded, and never landed.`;
    if (!hasSucceeded(step) && !isUnknown(step) && step.intent.tool !== "look" && landed.has(step.key))
      yield `The call of ${step.key} landed, and its step says that it failed.`;
  }
}

export function* wrongCompensations(store: Reader, observed: Observed) {
  const undos = observed.requests.filter(({ action }) => action === "undo");
  const steps = store.steps
    .filter(({ kind, intent }) => kind === "compensate" && intent.tool === "book")
    .sort((a, b) => a.committed_at - b.committed_at);
  const booked = done(observed, "book");
  for (const key of new Set([...undos.map((undo) => undo.key), ...steps.map(({ intent }) => keyOf(intent))])) {
    const tries = steps.filter(({ intent }) => keyOf(intent) === key);
    const received = undos.filter((undo) => undo.key === key);
    const carriedOut = received.filter(({ isDone }) => isDone).length;
    const [succeeded, unknown] = [tries.filter(hasSucceeded).length, tries.filter(isUnknown).length];
    if (received.length > tries.length || carriedOut < succeeded || carriedOut > succeeded + unknown)
      yield `The undo of ${key} arrived ${received.length} times and took effect ${carriedOut} times, for ${tries.length} steps of which ${succeeded} succeeded and ${unknown} are unknown.`;
    if (tries.slice(0, -1).some(hasSucceeded)) yield `${key} was compensated again after it had been undone.`;
    if (received.length > 0 && !booked.has(key)) yield `${key} was compensated, and had never landed.`;
  }
}

/** Each revert, with all the effects that its steps name, its stops of sub-tasks, and what its caller was told. */
function* reverts(store: Reader, { acknowledged }: Observed) {
  for (const revert of store.steps.filter(({ kind }) => kind === "revert")) {
    const later = store.ownSteps(revert.run_id).filter(({ seq }) => seq > revert.seq);
    const next = later.find(({ kind }) => kind === "revert")?.seq ?? Infinity;
    const tries = later.filter(({ kind, seq }) => kind === "compensate" && seq < next);
    const named = [...revert.outcome.effects, ...tries.flatMap(({ outcome }) => outcome.found ?? [])];
    const stops = tries.filter((step) => step.intent.tool === "spawn" && hasSucceeded(step));
    // A sub-task that acts after that could not be stopped, or its owner has set it going again.
    const { committed_at: stoppedAt } = stops.at(-1) ?? revert;
    yield { revert, named, stops, stoppedAt, report: acknowledged.reverts.find((each) => keyOf(each) === revert.key) };
  }
}

export function* falseReports(store: Reader, observed: Observed) {
  const undone = done(observed, "undo");
  const bookings = new Set(store.calls("book").map(({ key }) => key));
  for (const { revert, named, report } of reverts(store, observed)) {
    for (const key of [...named, ...(report?.effects ?? [])].filter(isUndone).map(keyOf))
      if (bookings.has(key) && !undone.has(key)) yield `The revert ${revert.key} reports ${key} as undone. It stands.`;
    if (report && report.isComplete !== report.effects.every((effect) => isUndone(effect) || effect.status === "stays"))
      yield `The revert ${revert.key} is wrong about whether it is complete.`;
  }
}

/** Whatever landed and was reverted past is undone, or the revert names it. */
export function* unnamedEffects(store: Reader, observed: Observed) {
  const [landed, undone] = [done(observed, "book", "mail"), done(observed, "undo")];
  for (const { revert, named, stops, stoppedAt, report } of reverts(store, observed)) {
    const crossed = store.chain(revert.run_id).slice(revert.intent.to + 1, revert.seq);
    // A sub-task acts until it is stopped. Where that has not happened, its start is named and stands for its calls.
    const starts = named.filter(({ summary, status }) => summary.startsWith("start ") && status === "pending");
    const isStopped = starts.every((start) => stops.some(({ intent }) => keyOf(intent) === keyOf(start)));
    const below = isStopped ? crossed.flatMap((step) => (step.run_id === revert.run_id ? store.below(step) : [])) : [];
    const keys = new Set((report?.effects ?? named).map(keyOf));
    for (const { key } of [...crossed, ...below.filter(({ committed_at }) => committed_at < stoppedAt)])
      if (landed.has(key) && !undone.has(key) && !keys.has(key))
        yield `The revert ${revert.key} went past ${key}, which stands, and does not name it.`;
  }
}

/** An agent is told what stands and decides for itself. Code makes an irreversible call again only once approved. */
export function* unaskedRepeats(store: Reader, observed: Observed) {
  const all = [...reverts(store, observed)];
  function withSubtask(step: Step): Step[] {
    const below = store.below(step);
    const crosses = ({ revert: { run_id, seq, intent } }) =>
      run_id === step.run_id && intent.to < step.seq && step.seq < seq;
    const until = (below.length > 0 && all.find(crosses)?.stoppedAt) || new Date();
    return [step, ...below.filter(({ committed_at }) => committed_at < until)];
  }
  /** All that a run had done by then, with its sub-tasks and the runs that it came from. */
  function past(id: string, until: Date): Step[] {
    const { parent, relation } = store.runs.get(id);
    const own = store.ownSteps(id);
    // A branch and its parent go their own ways from the moment at which the fork was asked for.
    const since = relation === "fork" ? (observed.acknowledged.forkedAt.get(id) ?? new Date(0)) : own[0].committed_at;
    const steps = own.flatMap(withSubtask);
    return [...steps, ...(parent ? past(parent.run, since) : [])].filter(({ committed_at }) => committed_at < until);
  }
  const landed = done(observed, "mail");
  for (const step of store.calls("mail").filter(({ key, state }) => landed.has(key) && state.journal !== null)) {
    const isSame = ({ key, intent }: Step) => landed.has(key) && intent.args.token === step.intent.args.token;
    const first = past(step.run_id, step.committed_at).find(isSame);
    const before = store.ownSteps(step.run_id).filter(({ seq }) => seq < step.seq);
    const last = before.findLast(({ kind }) => ["approve", "tool", "revert"].includes(kind));
    if (first && last?.kind !== "approve") yield `${step.key} repeats the mail of ${first.key} unasked.`;
  }
}

/** Why a sound handler's step may fail: the owner, a fault, or the server. */
const OWN_FAILURE =
  /^Not run\.|^(The outcome is unknown\. )?(This was cut short|socket hang up|read ECONNRESET|The server refused)/;

export function* spreadFailures(store: Reader) {
  for (const step of store.calls("misbehave"))
    if (hasSucceeded(step) && step.intent.args.how !== "throw late") yield `The bad handler of ${step.key} succeeded.`;
  for (const { key, outcome } of store.calls("book", "mail", "look"))
    if (outcome.isError && !OWN_FAILURE.test(outcome.text)) yield `The sound handler of ${key} failed: ${outcome.text}`;
}
