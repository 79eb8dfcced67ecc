import { z } from "zod";
import { durationMs } from "../../core/duration.ts";
import { toolAnswer, toolError, type ToolOutcome } from "../../core/run/tool-call.ts";
import {
  type Change,
  fieldOf,
  mayRead,
  STATE_ARGUMENTS as ARGUMENTS,
  type StateArguments,
  StateError,
  type StateToolName,
  type StateValue,
  type ValueChange,
  valueLine,
} from "../../core/shared-state.ts";
import { digest } from "../../store/blobs/hash.ts";
import { type Snapshot, watchScope } from "../../store/shared-state/log.ts";
import { decideWrite, type Written } from "../../store/shared-state/rules.ts";
import { orRefusal, refusalEntry, requireAccess } from "../../store/shared-state/values.ts";
import { afterPlan, type Handler, type Tool, tool } from "../step/tool.ts";
import { type OpenSnapshot, Session } from "./session.ts";

const DEFAULT_LEASE = "5m";
const DEFAULT_WAIT = "7d";
/** A short wait should not cost a restart of the run's services. */
const KEEP_SANDBOX_MS = 5000;

export const STATE_TOOLS: Record<StateToolName, Tool> = {
  state_get: tool(ARGUMENTS.state_get, inSession(get)),
  state_set: tool(
    ARGUMENTS.state_set,
    afterPlan(inSession((session, args) => update(session, { changes: [{ ...args, op: "set" }] }))),
  ),
  state_update: tool(ARGUMENTS.state_update, afterPlan(inSession(update))),
  state_lease: tool(ARGUMENTS.state_lease, afterPlan(inSession(lease))),
  state_wait: tool(ARGUMENTS.state_wait, inSession(wait)),
};

function inSession<Args>(use: (session: Session, args: Args) => Promise<ToolOutcome>): Handler<Args> {
  return async (attempt, args) => {
    const session = await Session.of(attempt);
    return session ? use(session, args) : toolError("This task has no shared state.");
  };
}

async function get(session: Session, { key }: StateArguments<"state_get">): Promise<ToolOutcome> {
  const snapshot = await session.snapshot([key]);
  return refuseRead(session, snapshot, key) ?? answerWith(session, snapshot, key);
}

function refuseRead(session: Session, snapshot: Snapshot, key: string): ToolOutcome | undefined {
  const access = orRefusal(() => requireAccess(snapshot.definition, { key, role: session.seat.role, to: "read" }));
  if (!(access instanceof StateError)) return undefined;
  session.append(snapshot, [refusalEntry(session.actor, "get", access)]);
  return toolError(access.message);
}

function answerWith(session: Session, snapshot: OpenSnapshot, key: string): ToolOutcome {
  const current = session.peek(snapshot, key);
  session.reveal(snapshot, key, current);
  return toolAnswer(valueLine(key, current), { key, ...current });
}

async function update(session: Session, { changes }: { changes: ValueChange[] }): Promise<ToolOutcome> {
  const snapshot = await session.snapshot(changes.map(({ key }) => key));
  for (const { key, value } of changes) session.guardGiven(snapshot, key, value);
  const guarded = changes.map((change) => {
    // Only a field's first change meets the stored version, so it carries the check for a set that comes later.
    const same = changes.filter(({ key }) => key === change.key);
    const isChecked = same[0] === change && same.some(({ op, ifVersion }) => op === "set" && ifVersion === undefined);
    return { ...change, ifVersion: change.ifVersion ?? (isChecked ? lastRead(session, snapshot, change) : undefined) };
  });
  const written = write(session, snapshot, guarded);
  if (written instanceof StateError) return toolError(written.message);

  const lines = written.map(({ key, previous, value }, index) => {
    const op = changes[index]?.op;
    if (value.absent === undefined) session.guard(snapshot, key, value.value);
    // An agent that appends has not seen what others appended before it.
    if (op !== "append" || session.isCode || previous === (session.shared.seen[key] ?? 0))
      session.reveal(snapshot, key, value);
    return op === "increment" && !value.absent ? valueLine(key, value) : `${key} is now at version ${value.version}.`;
  });
  session.update({ written: [...new Set([...session.shared.written, ...changes.map(({ key }) => key)])] });
  return toolAnswer(
    lines.join("\n"),
    written.map(({ key, value }) => ({ key, ...value })),
  );
}

/** An agent that never read a field believes it empty. Code, and a role that cannot read it, may write it blind. */
function lastRead(session: Session, { definition }: Snapshot, { key }: ValueChange): number | undefined {
  const field = fieldOf(definition, key);
  if (field === undefined || !mayRead(field, session.seat.role)) return undefined;
  return session.shared.seen[key] ?? (session.isCode ? undefined : 0);
}

async function lease(session: Session, args: StateArguments<"state_lease">): Promise<ToolOutcome> {
  const { key, duration = DEFAULT_LEASE, release } = args;
  const change: Change = release ? { key, op: "release" } : { key, op: "lease", durationMs: durationMs(duration) };
  const written = write(session, await session.snapshot([key]), [change]);
  const token = written instanceof StateError || release ? undefined : written[0]?.cell.lease?.token;
  const { [key]: _, ...others } = session.shared.leases;
  // A lost lease goes on fencing the run's writes until it takes a new one or lets go.
  if (release || token !== undefined)
    session.update({ leases: token === undefined ? others : { ...others, [key]: token } });
  if (written instanceof StateError) return toolError(written.message);
  return token === undefined
    ? toolAnswer(`The lease on ${key} is released.`)
    : toolAnswer(`You hold the lease on ${key} for ${duration}, with token ${token}.`, token);
}

function write(session: Session, snapshot: OpenSnapshot, given: Change[]): Written[] | StateError {
  const changes = given.map((change) => ({ ...change, token: session.shared.leases[change.key] }));
  const { entries, outcome } = decideWrite(snapshot.keyring, snapshot, { actor: session.actor, changes });
  session.append(snapshot, entries);
  if (outcome instanceof StateError && outcome.current) session.reveal(snapshot, outcome.key, outcome.current);
  return outcome;
}

async function wait(session: Session, args: StateArguments<"state_wait">): Promise<ToolOutcome> {
  const { key, equals, timeout = DEFAULT_WAIT } = args;
  const { runtime, position, signal } = session.attempt;
  const isAwaited = ({ value, version, absent }: StateValue) =>
    equals === undefined ? version !== (session.shared.seen[key] ?? 0) : !absent && digest(value) === digest(equals);
  using news = await runtime.notifications.subscribe(await watchScope(runtime.store.database, session.seat.view));
  const sinceMs = await lastStepMs(session);
  for (; ; await news.changed()) {
    signal.throwIfAborted();
    const snapshot = await session.snapshot([key]);
    const refusal = refuseRead(session, snapshot, key);
    if (refusal) return refusal;
    if (isAwaited(session.peek(snapshot, key))) return answerWith(session, snapshot, key);
    const waitedMs = snapshot.nowMs - sinceMs;
    if (waitedMs >= durationMs(timeout)) return toolError(`${key} did not change as awaited within ${timeout}.`);
    if (waitedMs >= KEEP_SANDBOX_MS) runtime.workspaces.release(position.run.id);
  }
}

/** A wait is counted from the run's last step, so that a restart does not begin it again. */
async function lastStepMs({ attempt: { runtime, position } }: Session): Promise<number> {
  const sql = "select updated_at as at from drover.runs where id = $1";
  const [row] = await runtime.store.database.rows(z.object({ at: z.date() }), sql, [position.run.id]);
  return row?.at.getTime() ?? Date.now();
}
