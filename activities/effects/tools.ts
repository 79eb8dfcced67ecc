import type { Step } from "../../core/run/step.ts";
import {
  TOOL_ARGUMENTS as ARGUMENTS,
  toolAnswer,
  toolError,
  type ToolIntent,
  type ToolName,
  type ToolOutcome,
} from "../../core/run/tool-call.ts";
import type { Tier } from "../../core/task/program.ts";
import { oneLine } from "../../core/text.ts";
import { customTools } from "../code/custom-tools.ts";
import { CODE_TOOLS } from "../code/index.ts";
import { commitPlan, prove } from "../gate/plan.ts";
import { mcpTools } from "../mcp/tools.ts";
import { STATE_TOOLS } from "../shared-state/tools.ts";
import type { Attempt } from "../step/context.ts";
import { afterPlan, inWorkspace, snapshotted, type Tool, tool } from "../step/tool.ts";
import { runBash } from "../tools/bash.ts";
import { editFile, readFile, writeFile } from "../tools/files.ts";
import { httpTool } from "../tools/http.ts";
import { startService, stopService } from "../tools/services.ts";

const BUILT_IN: Record<Exclude<ToolName, "finish">, Tool> = {
  bash: tool(ARGUMENTS.bash, snapshotted(inWorkspace(runBash))),
  read_file: tool(ARGUMENTS.read_file, inWorkspace(readFile)),
  write_file: tool(ARGUMENTS.write_file, afterPlan(snapshotted(inWorkspace(writeFile)))),
  edit_file: tool(
    ARGUMENTS.edit_file,
    afterPlan(snapshotted(inWorkspace((workspace, args, signal) => editFile(workspace.verbatim, args, signal)))),
  ),
  http: tool(ARGUMENTS.http, snapshotted(inWorkspace(httpTool))),
  start_service: tool(ARGUMENTS.start_service, snapshotted(startService)),
  stop_service: tool(ARGUMENTS.stop_service, snapshotted(stopService)),
  service_logs: tool(
    ARGUMENTS.service_logs,
    inWorkspace(({ services }, { name }) => Promise.resolve(toolAnswer(services.describe(name)))),
  ),
  commit_plan: tool(ARGUMENTS.commit_plan, commitPlan),
  prove: tool(ARGUMENTS.prove, prove),
  give_up: tool(ARGUMENTS.give_up, ({ draft }, { reason }) => {
    draft.state.ending = { status: "gave_up", summary: reason };
    return Promise.resolve(toolAnswer("The run has ended with no claim of success."));
  }),
};

async function toolsOf(attempt: Attempt): Promise<Map<string, Tool>> {
  const { draft, position } = attempt;
  const forCode = position.state.next.type === "code" ? CODE_TOOLS : {};
  const forState = position.state.shared ? STATE_TOOLS : {};
  const own = { ...(await mcpTools(attempt)), ...customTools(await draft.task()) };
  return new Map(Object.entries({ ...own, ...forCode, ...forState, ...BUILT_IN }));
}

export async function runTool(attempt: Attempt, intent: ToolIntent): Promise<ToolOutcome> {
  const tools = await toolsOf(attempt);
  const known = [...tools.keys(), "finish"].join(", ");
  return (
    tools.get(intent.tool)?.run(attempt, intent) ??
    toolError(`There is no tool "${oneLine(intent.tool)}". The tools are ${known}.`)
  );
}

export async function tierOf(attempt: Attempt, intent: ToolIntent): Promise<Tier> {
  return (await toolsOf(attempt)).get(intent.tool)?.tier ?? "reversible";
}

export async function compensateTool(attempt: Attempt, step: Step & { kind: "tool" }): Promise<ToolOutcome> {
  const { tool: name } = step.intent;
  return (
    (await toolsOf(attempt)).get(name)?.compensate?.(attempt, step) ??
    toolError(`The task no longer has a compensation for ${name}.`)
  );
}
