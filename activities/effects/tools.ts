import { z } from "zod";
import { JsonObject } from "../../core/json.ts";
import { briefSchema } from "../../core/model/brief-schema.ts";
import { toolError, type ToolIntent, type ToolOutcome } from "../../core/run/tool-call.ts";
import { isOffered } from "../../core/offered-tools.ts";
import { mendArguments } from "../../core/slips.ts";
import { oneLine } from "../../core/text.ts";
import { type Catalogue, parametersIn } from "../../store/tool-catalogue.ts";
import { customTool } from "../code/custom-tools.ts";
import { modelTurn } from "../code/model-turn.ts";
import { forkRun, handOffRun, mergeRuns } from "../code/runs/branch.ts";
import {
  approveRun,
  denyRun,
  discardRun,
  holdRun,
  pauseRun,
  resumeRun,
  revertRun,
  steerRun,
} from "../code/runs/control.ts";
import { awaitRuns, compareRuns, diffRun, execRun, observeRuns } from "../code/runs/observe.ts";
import { join, spawn } from "../code/subtasks.ts";
import { askModelTool, fail, messages, sleep } from "../code/tools.ts";
import { commitPlanTool, finishTool, giveUpTool, proveTool } from "../gate/tools.ts";
import { mcpTools } from "../mcp/tools.ts";
import { stateGet, stateLease, stateSet, stateUpdate, stateWait } from "../shared-state/tools.ts";
import type { StepContext } from "../step/context.ts";
import type { Tool } from "../step/tool.ts";
import { askOwner } from "../tools/ask-owner.ts";
import { bashTool } from "../tools/bash.ts";
import { editFile, readFile, readText, writeFile } from "../tools/files.ts";
import { httpTool } from "../tools/http.ts";
import { serviceLogs, startService, stopService } from "../tools/services.ts";

/** Drover's own tools. A model is offered them in this order. */
// prettier-ignore
const TOOLS: Tool[] = [
  bashTool, readFile, writeFile, editFile, httpTool, startService, stopService, serviceLogs,
  commitPlanTool, proveTool, finishTool, giveUpTool, askOwner,
  stateGet, stateSet, stateUpdate, stateLease, stateWait,
  askModelTool, modelTurn, readText, sleep, messages, fail, spawn, join,
  observeRuns, awaitRuns, diffRun, compareRuns, execRun, forkRun, handOffRun, mergeRuns,
  holdRun, approveRun, denyRun, steerRun, pauseRun, resumeRun, revertRun, discardRun,
];

export function builtInTool(name: string): Tool | undefined {
  return TOOLS.find((each) => each.name === name);
}

/** What the build writes for clients. */
export function catalogue(): Catalogue {
  return TOOLS.map((tool) => {
    const { name, description = "", only, isOfGate, needsPlan } = tool;
    return { name, description, parameters: briefSchema(schemaOf(tool)), only, isOfGate, needsPlan };
  });
}

const schemas = new WeakMap<Tool, JsonObject>();

function schemaOf(tool: Tool): JsonObject {
  const schema = schemas.get(tool) ?? JsonObject.parse(z.toJSONSchema(tool.input, { io: "input" }));
  schemas.set(tool, schema);
  return schema;
}

/** The call with its harmless slips mended. It is this that is held, approved, run and recorded. */
export async function mended(context: StepContext, intent: ToolIntent): Promise<ToolIntent> {
  const tool = intent.malformed === undefined ? await findTool(context, intent.tool) : undefined;
  if (tool === undefined || !("run" in tool) || tool.only === "code") return intent;
  const schema = tool.parameters ?? parametersIn(await context.draft.task(), { ...tool, parameters: schemaOf(tool) });
  return { ...intent, args: mendArguments(intent.args, schema) };
}

/** The tool of this name that the run has, or else the answer that says which it has. */
export async function findTool(context: StepContext, name: string): Promise<Tool | ToolOutcome> {
  const task = await context.draft.task();
  const isCode = context.position.state.next.type === "code";
  const builtIn = TOOLS.filter((each) => (isCode ? each.only !== "state" || task.state : isOffered(each, task)));
  const own = (await customTool(context, name)) ?? builtIn.find((each) => each.name === name);
  if (own) return own;
  const ofServers = await mcpTools(context);
  const all = [...ofServers, ...(task.program?.tools ?? []), ...builtIn];
  return (
    ofServers.find((each) => each.name === name) ??
    toolError(`There is no tool "${oneLine(name)}". The tools are ${all.map((each) => each.name).join(", ")}.`)
  );
}
