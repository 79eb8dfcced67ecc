import { errorMessage } from "../../core/errors.ts";
import { Json } from "../../core/json.ts";
import { MAX_RESULT_LENGTH, toolAnswer, toolError, type ToolOutcome } from "../../core/run/tool-call.ts";
import { toolOf } from "../../core/task/authoring.ts";
import type { CustomTool, ToolContext } from "../../core/task/definition.ts";
import { clip } from "../../core/text.ts";
import { exportsOf } from "../../store/programs.ts";
import type { StepContext } from "../step/context.ts";
import type { Tool } from "../step/tool.ts";

/** One of the task's own tools. It is the owner's code, and runs in the worker. */
export async function customTool({ store, draft }: StepContext, name: string): Promise<Tool | undefined> {
  const { program } = await draft.task();
  const tier = program?.tools.find((each) => each.name === name)?.tier;
  if (program === undefined || tier === undefined) return undefined;
  const own = toolOf((await exportsOf(store, program)).get(program.export), name);
  if (own === undefined) throw new Error(`${program.path} has lost its tool ${name}.`);
  return {
    name,
    input: own.input,
    tier,
    needsPlan: tier !== "reversible",
    run: (context, args) => invoke(context, tier, (given) => own.run(args, given)),
    async compensate(context, { intent, outcome }) {
      if (outcome.isError) return toolError("The call itself had failed, so what there is to undo is not known.");
      return invoke(context, "irreversible", (given) =>
        own.compensate?.(own.input.parse(intent.args), outcome.value, given),
      );
    },
  };
}

async function invoke(
  context: StepContext,
  tier: CustomTool["tier"],
  handler: (context: ToolContext) => unknown,
): Promise<ToolOutcome> {
  const { idempotencyKey, signal } = context;
  const env = await context.secrets.granted();
  if (tier !== "reversible") await context.outside.announce({ tier });
  try {
    const text = JSON.stringify(await handler({ idempotencyKey, env, signal })) ?? "null";
    const value = Json.parse(JSON.parse(text));
    return toolAnswer(clip(typeof value === "string" ? value : text, MAX_RESULT_LENGTH), value);
  } catch (error) {
    signal.throwIfAborted();
    return toolError(clip(errorMessage(error), MAX_RESULT_LENGTH));
  }
}
