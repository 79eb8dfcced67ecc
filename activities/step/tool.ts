import type { z } from "zod";
import { tryParse } from "../../core/parse.ts";
import type { Step } from "../../core/run/step.ts";
import { toolError, type ToolIntent, type ToolOutcome } from "../../core/run/tool-call.ts";
import type { Tier } from "../../core/task/program.ts";
import type { Workspace } from "../workspace/workspace.ts";
import type { Attempt } from "./context.ts";

export type Handler<Args> = (attempt: Attempt, args: Args) => Promise<ToolOutcome>;

export interface Tool {
  /** Known before it runs. A command counts as reversible until it makes a connection. */
  tier?: Tier;
  run(attempt: Attempt, intent: ToolIntent): Promise<ToolOutcome>;
  compensate?(attempt: Attempt, step: Step & { kind: "tool" }): Promise<ToolOutcome>;
}

export function tool<Args>(schema: z.ZodType<Args>, handler: Handler<Args>): Tool {
  return { run: (attempt, intent) => withArguments(schema, intent, (args) => handler(attempt, args)) };
}

/** Whatever is wrong with a call goes back to its maker as the result. */
export async function withArguments<Args, Outcome extends ToolOutcome>(
  schema: z.ZodType<Args>,
  { tool: name, args, malformed }: ToolIntent,
  use: (args: Args) => Promise<Outcome>,
): Promise<Outcome | ToolOutcome> {
  if (malformed !== undefined) {
    return toolError(`The arguments are not valid JSON (${malformed}). If they were cut off, send less in one call.`);
  }
  const parsed = tryParse(schema, args);
  return parsed.ok ? use(parsed.value) : toolError(`Wrong arguments for ${name}:\n${parsed.problem}`);
}

export function inWorkspace<Args>(
  use: (workspace: Workspace, args: Args, signal: AbortSignal) => Promise<ToolOutcome>,
): Handler<Args> {
  return async (attempt, args) => use(await attempt.workspace(await attempt.draft.services()), args, attempt.signal);
}

export function snapshotted<Args>(handler: Handler<Args>): Handler<Args> {
  return async (attempt, args) => {
    const outcome = await handler(attempt, args);
    // Storing what filled the disk would fill it again.
    if (outcome.exceeded === "disk") attempt.dropChanges("It wrote too much.");
    else await attempt.snapshot();
    return outcome;
  };
}

export function afterPlan<Args>(handler: Handler<Args>): Handler<Args> {
  return async (attempt, args) =>
    (await attempt.mayAct())
      ? handler(attempt, args)
      : toolError("Nothing was done. Call commit_plan before you change anything.");
}
