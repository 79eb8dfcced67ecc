import { errorMessage } from "../../core/errors.ts";
import { Json } from "../../core/json.ts";
import { toolAnswer, toolError, type ToolOutcome } from "../../core/run/tool-call.ts";
import { toolOf } from "../../core/task/authoring.ts";
import type { CustomTool, ToolContext } from "../../core/task/definition.ts";
import type { Program } from "../../core/task/program.ts";
import type { Task } from "../../core/task/task.ts";
import { clip } from "../../core/text.ts";
import { exportsOf } from "../../store/programs.ts";
import type { Attempt } from "../step/context.ts";
import { afterPlan, type Tool, withArguments } from "../step/tool.ts";
import { MAX_RESULT_LENGTH } from "../tools/bash.ts";

/** The task's own tools. They are the owner's code, and run in the worker. */
export function customTools({ program }: Task): Record<string, Tool> {
  return Object.fromEntries(program?.tools.map(({ name, tier }) => [name, customTool(program, name, tier)]) ?? []);
}

function customTool(program: Program, name: string, tier: CustomTool["tier"]): Tool {
  async function load({ runtime }: Attempt): Promise<CustomTool<unknown>> {
    const found = toolOf((await exportsOf(runtime.store, program)).get(program.export), name);
    if (found === undefined) throw new Error(`${program.path} has lost its tool ${name}.`);
    return found;
  }
  return {
    tier,
    async run(attempt, intent) {
      const tool = await load(attempt);
      const call = (_: Attempt, args: unknown) => invoke(attempt, tier, (context) => tool.run(args, context));
      return withArguments(tool.input, intent, (args) =>
        (tier === "reversible" ? call : afterPlan(call))(attempt, args),
      );
    },
    async compensate(attempt, { intent, outcome }) {
      const tool = await load(attempt);
      if (outcome.isError) return toolError("The call itself had failed, so what there is to undo is not known.");
      return invoke(attempt, "irreversible", (context) =>
        tool.compensate?.(tool.input.parse(intent.args), outcome.value, context),
      );
    },
  };
}

async function invoke(
  attempt: Attempt,
  tier: CustomTool["tier"],
  handler: (context: ToolContext) => unknown,
): Promise<ToolOutcome> {
  const { idempotencyKey, signal } = attempt;
  const env = await attempt.grantedVariables();
  if (tier !== "reversible") await attempt.outside.announce({ tier });
  try {
    const text = JSON.stringify(await handler({ idempotencyKey, env, signal })) ?? "null";
    const value = Json.parse(JSON.parse(text));
    return toolAnswer(clip(typeof value === "string" ? value : text, MAX_RESULT_LENGTH), value);
  } catch (error) {
    signal.throwIfAborted();
    return toolError(clip(errorMessage(error), MAX_RESULT_LENGTH));
  }
}
