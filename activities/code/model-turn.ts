import { z } from "zod";
import { RefusedError } from "../../core/errors.ts";
import { conversationProblem, Piece, toMessage, toModelMessage } from "../../core/run/conversation.ts";
import { Message, TokenUsage } from "../../core/model/message.ts";
import { ModelName } from "../../core/model/model.ts";
import { fields } from "../../core/parse.ts";
import { MODEL_TURN, toolAnswer, toolError } from "../../core/run/tool-call.ts";
import type { Link } from "../../core/temporal/protocol.ts";
import { positionAt, readLinks } from "../../store/trace/steps.ts";
import { sealIfSensitive } from "../shared-state/turns.ts";
import type { StepContext } from "../step/context.ts";
import { Overflow } from "../step/effect.ts";
import { askModel } from "../step/model-call.ts";
import { tool } from "../step/tool.ts";
import { modelOf } from "./subtasks.ts";

/** One turn of a conversation that a task's code holds. That conversation becomes the step's transcript. */
export const modelTurn = tool({
  name: MODEL_TURN,
  only: "code",
  input: fields({ messages: z.array(Piece), model: ModelName.optional() }),
  async run(context, { messages: pieces, model }) {
    const { draft } = context;
    const { messages, kept } = await assemble(context, pieces);
    const problem = conversationProblem(messages);
    if (problem) return toolError(problem);

    const turn = await askModel(context, { messages, choice: await modelOf(context, { model }) }).catch(
      (error: unknown) => (error instanceof Overflow ? error : Promise.reject(error)),
    );
    if (turn instanceof Overflow) return toolError(`${turn.message} Send fewer or shorter messages.`);
    const reply = toModelMessage(turn.message);
    await sealIfSensitive(context, turn.message);
    // A loop would take either for the end of its work.
    if (turn.stop === "refusal") return toolError("The model refused.");
    if (turn.stop === "length" && reply.calls.length === 0)
      return toolError("The answer was cut off at the length limit.");

    draft.emit({ type: "transcript-replaced", transcript: kept.at(-1)?.hash ?? null, isCompacted: false });
    for (const message of [...messages.slice(kept.length), turn.message]) await draft.append(message);
    const text = [reply.text, ...reply.calls.map(({ name }) => `Calls ${name}.`)].filter(Boolean).join("\n");
    return toolAnswer(text, { ...reply, usage: TokenUsage.parse(turn.usage), seq: draft.seq });
  },
});

/** `kept` is the start of it that is stored already. A piece names a step and no hash, so it reaches no other run's. */
async function assemble({ store, position }: StepContext, pieces: Piece[]) {
  const messages: Message[] = [];
  const transcripts = new Map<number, Link<Message>[]>();
  let kept: Link<Message>[] = [];
  for (const piece of pieces) {
    if (piece.role !== "earlier") {
      messages.push(toMessage(piece, messages));
      continue;
    }
    const { seq, from, to } = piece;
    const transcript =
      transcripts.get(seq) ??
      (await readLinks(store, Message, { last: (await positionAt(store, position.run, seq)).state.transcript }));
    transcripts.set(seq, transcript);
    if (to > transcript.length) throw new RefusedError(`Step ${seq} has no message ${to}.`);
    const links = transcript.slice(from, to);
    if (from === 0 && messages.length === 0) kept = links;
    messages.push(...links.map(({ item }) => item));
  }
  return { messages, kept };
}
