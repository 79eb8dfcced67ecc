import type { z } from "zod";
import { tryParse } from "../../core/parse.ts";
import { oneLine } from "../../core/text.ts";
import { isToolName, TOOL_ARGUMENTS, toolAnswer, toolError } from "../../core/tools.ts";
import type { ToolArguments, ToolIntent, ToolName, ToolOutcome } from "../../core/tools.ts";
import { commitPlan, prove } from "../gate/plan.ts";
import type { Attempt } from "../steps/attempt.ts";
import type { Workspace } from "../workspace/workspaces.ts";
import { runBash } from "./bash.ts";
import { editFile, readFile, writeFile } from "./files.ts";
import { startService, stopService } from "./services.ts";

type Handler<Args> = (attempt: Attempt, args: Args) => Promise<ToolOutcome>;
type PlainTool = Exclude<ToolName, "finish">;

const HANDLERS: { [Name in PlainTool]: Handler<ToolArguments<Name>> } = {
  bash: snapshotted(inWorkspace(runBash)),
  read_file: inWorkspace(readFile),
  write_file: afterPlan(snapshotted(inWorkspace(writeFile))),
  edit_file: afterPlan(snapshotted(inWorkspace(editFile))),
  start_service: snapshotted(startService),
  stop_service: snapshotted(stopService),
  service_logs: inWorkspace(({ services }, { name }) => Promise.resolve(toolAnswer(services.describe(name)))),
  commit_plan: commitPlan,
  prove,
  give_up: ({ draft }, { reason }) => {
    draft.state.ending = { status: "gave_up", summary: reason };
    return Promise.resolve(toolAnswer("The run has ended with no claim of success."));
  },
};

/** Whatever is wrong with a call goes back to the model as its result. */
export function runTool(attempt: Attempt, intent: ToolIntent): Promise<ToolOutcome> {
  const { tool } = intent;
  if (isToolName(tool) && tool !== "finish") return dispatch(attempt, tool, intent);
  const known = Object.keys(TOOL_ARGUMENTS).join(", ");
  return Promise.resolve(toolError(`There is no tool "${oneLine(tool)}". The tools are ${known}.`));
}

function dispatch<Name extends PlainTool>(attempt: Attempt, tool: Name, intent: ToolIntent): Promise<ToolOutcome> {
  return withArguments(tool, intent, (args) => HANDLERS[tool](attempt, args));
}

export async function withArguments<Name extends ToolName, Outcome extends ToolOutcome>(
  tool: Name,
  { args, malformed }: ToolIntent,
  use: (args: ToolArguments<Name>) => Promise<Outcome>,
): Promise<Outcome | ToolOutcome> {
  if (malformed !== undefined) {
    return toolError(`The arguments are not valid JSON (${malformed}). If they were cut off, send less in one call.`);
  }
  const schemas: { [Each in ToolName]: z.ZodType<ToolArguments<Each>> } = TOOL_ARGUMENTS;
  const parsed = tryParse(schemas[tool], args);
  return parsed.ok ? use(parsed.value) : toolError(`Wrong arguments for ${tool}:\n${parsed.problem}`);
}

function inWorkspace<Args>(
  use: (workspace: Workspace, args: Args, signal: AbortSignal) => Promise<ToolOutcome>,
): Handler<Args> {
  return async (attempt, args) => {
    const { services = [] } = await attempt.draft.task();
    return use(await attempt.workspace([...services, ...attempt.draft.state.services]), args, attempt.signal);
  };
}

/** Until a plan is committed the agent can only look, so whatever its commands write is thrown away. */
function snapshotted<Args>(handler: Handler<Args>): Handler<Args> {
  return async (attempt, args) => {
    const outcome = await handler(attempt, args);
    await attempt.snapshot({ keep: await hasPlan(attempt) });
    return outcome;
  };
}

function afterPlan<Args>(handler: Handler<Args>): Handler<Args> {
  return async (attempt, args) =>
    (await hasPlan(attempt))
      ? handler(attempt, args)
      : toolError("Nothing was written. Call commit_plan before you change files.");
}

async function hasPlan({ draft }: Attempt): Promise<boolean> {
  return (await draft.ledger()).plan !== null;
}
