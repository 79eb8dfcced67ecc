import { agentOf } from "../../core/model/agent.ts";
import { toolCalls } from "../../core/model/message.ts";
import { tokensOf } from "../../core/task/limits.ts";
import { readTranscript } from "../../store/trace/steps.ts";
import type { AgentProcesses } from "../agents/processes.ts";
import { agentTurn } from "../agents/turn.ts";
import { notifyOfStateChanges, sealIfSensitive } from "../shared-state/turns.ts";
import type { StepContext } from "../step/context.ts";
import type { Effect } from "../step/effect.ts";
import { takeTurn } from "../step/window.ts";
import { instructionsForgotten, instructionsReached } from "./instructions.ts";

export const modelIntent = ({ position: { run, state } }: StepContext) =>
  Promise.resolve({ model: run.spec.model, transcript: state.transcript });

/** One turn of the run's model, or of the outside agent that stands in for it. */
export function modelEffect(processes: AgentProcesses): Effect<"model"> {
  return {
    describe: ({ model }) => model,
    intent: modelIntent,

    async act(context, { model, transcript }) {
      const { store, draft } = context;
      await notifyOfStateChanges(context);
      const earlier = await readTranscript(store, transcript);
      for (const text of await instructionsReached(context, earlier)) draft.notify(text);
      const notices = draft.state.notices.map((text) => ({ role: "user", text }) as const);
      const messages = [...earlier, ...notices];
      const agent = agentOf(model);
      const { message, usage, stop } = await (agent
        ? agentTurn(context, { agent, messages, processes })
        : takeTurn(context, messages));
      await sealIfSensitive(context, message);
      for (const notice of notices) await draft.append(notice);
      draft.emit({ type: "notices-read" });
      if (agent) for (const text of instructionsForgotten(context, earlier, tokensOf(usage))) draft.notify(text);
      if (stop === "refusal") {
        // The turn stays out of the transcript, which a fork or a follow-up must be able to send.
        const summary = "The model refused to go on. Reword the task, or use another model.";
        draft.emit({ type: "ended", ending: { status: "failed", summary } });
        return { message, usage, stop };
      }
      // A reply with no call is a claim to be done, and one that was cut off makes no such claim.
      const isCutOff = stop === "length" && toolCalls(message).length === 0;
      draft.emit({ type: "turn-taken", message, turn: await draft.append(message), tokens: tokensOf(usage), isCutOff });
      if (isCutOff) await draft.tell("Your reply was cut off at the length limit. Go on, in smaller pieces.");
      return { message, usage, stop, notes: context.notes.length > 0 ? context.notes : undefined };
    },
  };
}
