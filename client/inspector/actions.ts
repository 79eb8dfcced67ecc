import { z } from "zod";
import { UsageError } from "../../core/errors.ts";
import type { RunHandle } from "../index.ts";
import type { Action, ActionResult } from "./api.ts";

/** Who the trace says it was. */
const by = "inspector";

/** An answer must name its intent, so that it reaches only the one that was on the screen. */
export const ActionRequest: z.ZodType<Action> = z.discriminatedUnion("type", [
  z.object({ type: z.literal("approve"), intent: z.string() }),
  z.object({ type: z.literal("deny"), intent: z.string(), reason: z.string().optional() }),
  z.object({ type: z.literal("steer"), text: z.string(), interrupt: z.boolean().optional() }),
  z.object({ type: z.literal(["pause", "resume", "cancel"]) }),
  z.object({ type: z.literal("fork"), at: z.int(), steer: z.string().optional(), count: z.int().optional() }),
  z.object({ type: z.literal("revert"), to: z.int() }),
]);

export async function act(run: RunHandle, action: Action): Promise<ActionResult> {
  try {
    return await perform(run, action);
  } catch (cause) {
    // The SDK's cure, to set a variable, is for a caller that has a shell.
    if (!(cause instanceof UsageError && /\b(variable|[A-Z]+_[A-Z_]+)\b/.test(cause.message))) throw cause;
    const cure = "Here, `drover ui` lends a shell's model keys. For other variables, use the command line.";
    throw new UsageError(`${cause.message} ${cure}`, { cause });
  }
}

async function perform(run: RunHandle, action: Action): Promise<ActionResult> {
  switch (action.type) {
    case "approve":
      await run.approve({ intent: action.intent, by });
      break;
    case "deny":
      await run.deny(action.reason, { intent: action.intent, by });
      break;
    case "steer":
      await run.steer(action.text, { interrupt: action.interrupt, by });
      break;
    case "pause":
    case "resume":
    case "cancel":
      await run[action.type]();
      break;
    case "revert":
      await run.revert(action.to);
      break;
    case "fork": {
      const [first = run] = await run.fork({ at: action.at, steer: action.steer, count: action.count });
      return { run: first.id };
    }
  }
  return { run: run.id };
}
