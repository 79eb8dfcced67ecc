import type { Message } from "../../core/model/message.ts";
import { pathsNamed } from "../../core/run/paths-named.ts";
import { CHARACTERS_PER_TOKEN, windowOf } from "../../core/run/window.ts";
import { hasInstruction, INSTRUCTIONS_SHARE, instructionTexts, isInstruction } from "../../core/task/instructions.ts";
import { seesFiles } from "../../core/task/rules.ts";
import { instructionsFor } from "../../store/instructions/project.ts";
import type { StepContext } from "../step/context.ts";

const MAX_LENGTH_IN_A_TURN = 64_000;
/** No outside agent compacts a shorter conversation. */
const MIN_COMPACTED_TOKENS = 30_000;

/**
 * The instructions of the folders that the last turn has reached, but for those that the conversation holds. They come
 * from the owner's files, so nothing that the agent writes or downloads can speak as the project.
 */
export async function instructionsReached(context: StepContext, messages: Message[]): Promise<string[]> {
  const { store, draft, position, secrets } = context;
  const { spec } = position.run;
  const paths = pathsNamed(messages, { root: spec.site.workspacePath, folder: spec.site.folder });
  const told = [...messages, ...draft.state.notices.map((text) => ({ role: "user", text }) as const)];
  const reached = await instructionsFor(store, draft.state.origin.tree, paths);
  const fresh = reached.filter((each) => !hasInstruction(told, each));
  if (fresh.length === 0 || !seesFiles(await draft.task())) return [];
  const room = Math.min(MAX_LENGTH_IN_A_TURN, windowOf(draft.state, spec) * INSTRUCTIONS_SHARE * CHARACTERS_PER_TOKEN);
  return instructionTexts(await secrets.redact(fresh), room);
}

/** An outside agent compacts its own conversation, which shows only in that its prompt has shrunk. */
export function instructionsForgotten({ position }: StepContext, messages: Message[], tokens: number): string[] {
  const before = position.state.contextTokens ?? 0;
  if (tokens === 0 || before < MIN_COMPACTED_TOKENS || tokens > before / 2) return [];
  return [
    ...new Set(messages.flatMap((message) => (message.role === "user" && isInstruction(message) ? message.text : []))),
  ];
}
