import { setTimeout } from "node:timers/promises";
import { ASK_OWNER, questionsOf } from "../../core/offered-tools.ts";
import { fields } from "../../core/parse.ts";
import { holdDeadline } from "../../core/run/hold.ts";
import { toolAnswer, toolError, type ToolOutcome } from "../../core/run/tool-call.ts";
import { hasClient } from "../../store/clients.ts";
import type { StepContext } from "../step/context.ts";
import { Held } from "../step/effect.ts";
import { tool } from "../step/tool.ts";
import { z } from "zod";

/** A terminal is no proof that anyone sits at it. */
const ATTACHED_WAIT_MS = 10 * 60_000;
/** Whoever starts a run attaches just after. */
const ATTACHING_MS = 2000;

export const askOwner = tool({
  name: ASK_OWNER,
  description: "Ask the owner, and wait. Only for what you cannot find out or safely assume.",
  input: fields({ question: z.string().regex(/\S/, "must not be empty").max(10_000) }),
  only: "owner",
  load: "errand",
  async run(context, args) {
    const { state } = context.draft;
    const questions = questionsOf(await context.draft.task());
    const isOpen = questions === true || (questions === "attached" && (await isAttached(context)));
    if (!isOpen) return unanswered("Nobody is here to answer.");
    const deadline = holdDeadline(state.limits, questions === "attached" ? ATTACHED_WAIT_MS : undefined);
    throw new Held("question", { tool: ASK_OWNER, args }, { deadline });
  },
});

export function answered(text: string): ToolOutcome {
  return toolAnswer(`The owner answers: ${text}`, text);
}

export function unanswered(reason = "The owner leaves this to you."): ToolOutcome {
  return toolError(`No answer: ${reason}\nDecide for yourself, and say in your summary what you assumed.`);
}

async function isAttached({ store, position, signal }: StepContext): Promise<boolean> {
  const look = () => hasClient(store, position.run.id, "terminal");
  return (await look()) || setTimeout(ATTACHING_MS, undefined, { signal }).then(look);
}
