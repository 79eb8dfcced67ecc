import { z } from "zod";
import type { Json } from "../../core/json.ts";
import { fields } from "../../core/parse.ts";
import { toolAnswer, toolError, type ToolOutcome } from "../../core/run/tool-call.ts";
import {
  AnyJson,
  type Change,
  FieldName,
  fieldOf,
  mayRead,
  StateError,
  ValueChange,
  valueLine,
} from "../../core/shared-state.ts";
import { Duration, durationMs } from "../../core/units.ts";
import { digest } from "../../store/blobs/hash.ts";
import { type Snapshot, watchScope } from "../../store/shared-state/log.ts";
import { decideWrite, type Written } from "../../store/shared-state/rules.ts";
import { orRefusal, refusalEntry, requireAccess } from "../../store/shared-state/values.ts";
import { NotYet } from "../step/effect.ts";
import type { Tool } from "../step/tool.ts";
import { type OpenSnapshot, StateSession } from "./session.ts";

const DEFAULT_LEASE = "5m";
const DEFAULT_WAIT = "7d";

const key = FieldName.describe("The field's name.");

export const stateGet = stateTool({
  name: "state_get",
  description: "Read a field of the shared state, with its version.",
  input: fields({ key }),
  async run(session, { key }) {
    const snapshot = await session.snapshot([key]);
    return refuseRead(session, snapshot, key) ?? answerWith(session, snapshot, key);
  },
});

export const stateSet = stateTool({
  name: "state_set",
  description:
    "Write a field of the shared state. If a teammate has written it since you last saw it, nothing is written and " +
    "you get the current value.",
  input: fields({
    key,
    value: AnyJson.describe("Any JSON that fits the field's schema."),
    ifVersion: z.int().nonnegative().optional().describe("Default: the version that you last saw."),
  }),
  needsPlan: true,
  run: (session, args) => update(session, { changes: [{ ...args, op: "set" }] }),
});

export const stateUpdate = stateTool({
  name: "state_update",
  description:
    "Change several fields of the shared state, all or none. A set is checked as in state_set. An append or an " +
    "increment never conflicts with a teammate's.",
  input: fields({ changes: z.array(ValueChange).min(1).max(200) }),
  needsPlan: true,
  run: update,
});

export const stateLease = stateTool({
  name: "state_lease",
  description: "Become the only writer of a field for a while. Call it again to extend that.",
  input: fields({
    key,
    duration: Duration.optional().describe(`Such as "10m". Default: ${DEFAULT_LEASE}.`),
    release: z.boolean().optional().describe("Give the lease back."),
  }),
  needsPlan: true,
  async run(session, { key, duration = DEFAULT_LEASE, release }) {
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
  },
});

export const stateWait = stateTool({
  name: "state_wait",
  description: "Wait, at no cost, until a teammate has changed a field of the shared state, and read it.",
  input: fields({
    key,
    equals: AnyJson.optional().describe("Wait for this value. Default: for any version that you have not seen."),
    timeout: Duration.optional().describe(`Such as "2h". Default: ${DEFAULT_WAIT}.`),
  }),
  async until(context, args) {
    const session = await StateSession.of(context);
    if (session === undefined) return { timeMs: 0 };
    const topics = [await watchScope(context.store.database, session.membership.view)];
    const leftMs = await timeLeftMs(session, args.timeout);
    return { timeMs: Date.now() + leftMs, topics, isMet: async () => (await awaited(session, args)) !== undefined };
  },
  async run(session, { timeout = DEFAULT_WAIT, ...args }) {
    const outcome = await awaited(session, args);
    if (outcome) return outcome;
    if ((await timeLeftMs(session, timeout)) > 0) throw new NotYet();
    return toolError(`${args.key} did not change as awaited within ${timeout}.`);
  },
});

function stateTool<Args>(
  declaration: Omit<Tool<Args>, "run"> & { run: (session: StateSession, args: Args) => Promise<ToolOutcome> },
): Tool<Args> {
  return {
    ...declaration,
    only: "state",
    async run(context, args) {
      const session = await StateSession.of(context);
      return session ? declaration.run(session, args) : toolError("This task has no shared state.");
    },
  };
}

function refuseRead(session: StateSession, snapshot: Snapshot, key: string): ToolOutcome | undefined {
  const access = orRefusal(() =>
    requireAccess(snapshot.definition, { key, role: session.membership.role, to: "read" }),
  );
  if (!(access instanceof StateError)) return undefined;
  session.append(snapshot, [refusalEntry(session.actor, "get", access)]);
  return toolError(access.message);
}

function answerWith(session: StateSession, snapshot: OpenSnapshot, key: string, isForeseen = false): ToolOutcome {
  const current = session.peek(snapshot, key);
  session.reveal(snapshot, key, current, { isForeseen });
  return toolAnswer(valueLine(key, current), { key, ...current });
}

async function update(session: StateSession, { changes }: { changes: ValueChange[] }): Promise<ToolOutcome> {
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
      session.reveal(snapshot, key, value, { isForeseen: op === "set" || previous === (session.lastRead(key) ?? 0) });
    return op === "increment" && !value.absent ? valueLine(key, value) : `${key} is now at version ${value.version}.`;
  });
  session.update({ written: [...new Set([...session.shared.written, ...changes.map(({ key }) => key)])] });
  return toolAnswer(
    lines.join("\n"),
    written.map(({ key, value }) => ({ key, ...value })),
  );
}

/** An agent that never read a field believes it empty. Code, and a role that cannot read it, may write it blind. */
function lastRead(session: StateSession, { definition }: Snapshot, { key }: ValueChange): number | undefined {
  const field = fieldOf(definition, key);
  if (field === undefined || !mayRead(field, session.membership.role)) return undefined;
  return session.lastRead(key) ?? (session.isCode ? undefined : 0);
}

function write(session: StateSession, snapshot: OpenSnapshot, given: Change[]): Written[] | StateError {
  const changes = given.map((change) => ({ ...change, token: session.shared.leases[change.key] }));
  const { entries, outcome } = decideWrite(snapshot.keyring, snapshot, { actor: session.actor, changes });
  session.append(snapshot, entries);
  if (outcome instanceof StateError && outcome.current) session.reveal(snapshot, outcome.key, outcome.current);
  return outcome;
}

/** Undefined while the field is not as awaited. */
async function awaited(session: StateSession, { key, equals }: { key: string; equals?: Json }) {
  const snapshot = await session.snapshot([key]);
  const refusal = refuseRead(session, snapshot, key);
  if (refusal) return refusal;
  const { value, version, absent } = session.peek(snapshot, key);
  const isAwaited =
    equals === undefined ? version !== (session.shared.seen[key] ?? 0) : !absent && digest(value) === digest(equals);
  return isAwaited ? answerWith(session, snapshot, key, equals !== undefined) : undefined;
}

/** Counted from the code's call, or else from the agent's last step, so that a restart does not begin it again. */
async function timeLeftMs({ context }: StateSession, timeout: Duration = DEFAULT_WAIT): Promise<number> {
  if (context.wait) return context.wait.atMs + durationMs(timeout) - Date.now();
  const sql = "select extract(epoch from clock_timestamp() - updated_at)::float8 * 1000 from drover.runs where id = $1";
  const [waitedMs = 0] = await context.store.database.column(z.number(), sql, [context.position.run.id]);
  return Math.ceil(durationMs(timeout) - waitedMs);
}
