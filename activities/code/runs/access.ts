import { DroverError, RefusedError } from "../../../core/errors.ts";
import { type Json, someString } from "../../../core/json.ts";
import { wouldLift } from "../../../core/run/hold.ts";
import { selvesOf } from "../../../core/run/run.ts";
import { toolError, ToolIntent } from "../../../core/run/tool-call.ts";
import { type HoldRule, Task } from "../../../core/task/task.ts";
import { oneLine } from "../../../core/text.ts";
import type { Store } from "../../../store/store.ts";
import { findRun, type Run } from "../../../store/trace/runs.ts";
import { headPosition, inputOf, type Position } from "../../../store/trace/steps.ts";
import type { StepContext } from "../../step/context.ts";
import type { Tool } from "../../step/tool.ts";

// Anyone at Temporal's port can ask in a meta-agent's name, so what it may touch is decided from the store alone.

export const MAX_RUNS = 256;

/** An effect of a task's code on other runs. A request that cannot be met is the code's to handle, and pauses nothing. */
export function runsTool<Args>(declaration: Tool<Args>): Tool<Args> {
  return {
    only: "code",
    load: "errand",
    ...declaration,
    run: (context, args) =>
      declaration
        .run(context, args)
        .catch((error: unknown) => (error instanceof DroverError ? toolError(error.message) : Promise.reject(error))),
  };
}

/** `named`: the owner put it under this meta-agent. `started`: code did, and code cannot widen its own powers. */
type Access = "named" | "started";

export interface Target extends Position {
  access: Access;
}

/** The head of a run that the attempt's own run may touch. */
export async function reachableRun({ store, position }: StepContext, id: string): Promise<Target> {
  const run = await findRun(store, id);
  const access = run && (await accessTo(store, position.run, run));
  if (run && access) return { ...(await headPosition(store, run)), access };
  throw new RefusedError(
    `Run "${oneLine(id)}" is out of reach. A task may touch the runs that it started, and those whose full id its owner put in its input.`,
  );
}

async function accessTo(store: Store, actor: Run, target: Run): Promise<Access | undefined> {
  const selves = selvesOf(actor);
  const owners = await ownersOf(store, target);
  if (selves.includes(target.id)) return undefined;
  if (owners.some((id) => selves.includes(id))) return "started";

  const input = await inputOf(store, actor);
  if (!someString(input, (text) => text === target.id || owners.includes(text))) return undefined;
  // A sub-task's input was written by its parent's code, which can pass on only what it has itself.
  const author = (await findRun(store, selves[0] ?? actor.id))?.spec.owner;
  if (author === undefined) return "named";
  const parent = await findRun(store, author);
  return parent && accessTo(store, parent, target);
}

/** The run whose code started this one, the run whose code started that, and so on. */
async function ownersOf(store: Store, { spec: { owner } }: Run): Promise<string[]> {
  const run = owner === undefined ? undefined : await findRun(store, owner);
  return run ? [run.id, ...(await ownersOf(store, run))] : [];
}

/**
 * An approval lifts every rule for its intent. So a meta-agent may not give one where another supervisor's rule
 * applies, or, in a run that it started, one of the owner's.
 */
export async function mayApprove({ store, position }: StepContext, target: Target, args?: Json): Promise<boolean> {
  const { hold, rules } = target.state;
  if (hold === null) return false;
  const task = await store.blobs.readJson(target.state.task, Task);
  const selves = selvesOf(position.run);
  const others: HoldRule[] = [
    ...(target.access === "started" ? (task.approve ?? []) : []),
    ...Object.entries(rules).flatMap(([by, each]) => (selves.includes(by) ? [] : each)),
  ];
  const intent = await store.blobs.readJson(hold.intent, ToolIntent);
  const forms = args === undefined ? [intent] : [intent, { ...intent, args }];
  return !forms.some((each) => wouldLift(others, { reason: hold.reason, intent: each, task }));
}
