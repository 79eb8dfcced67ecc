import type { Message, Refused } from "../../core/model/message.ts";
import { refusedBy } from "./prompt.ts";
import type { ModelFailure, ModelRequest } from "./request.ts";

const FORMS: [NonNullable<Refused["forms"]>[number], RegExp][] = [
  // DeepSeek and Moonshot.
  ["bare-turns", /reasoning_content.{0,40}(must be passed back|is missing)|Missing .?reasoning_content/i],
  // Mistral, many chat templates, and Bedrock for the models that have those.
  [
    "role-order",
    /role 'user' after role 'tool'|roles must alternate|tool result blocks cannot be provided in the same/i,
  ],
  // A deployment's name on Azure does not tell whether its model reasons.
  ["encrypted-reasoning", /Encrypted content is not supported/i],
];

const ABOUT_REASONING = /signature|encrypted.content|reasoning|thinking/i;
const ABOUT_IMAGES = /image|vision|multimodal/i;

interface Refusal {
  type: ModelFailure["type"];
  status?: number;
  evidence: string;
}

/** What to leave out of a request that has failed, with what is out already. Undefined if nothing is left to suspect. */
export function suspectIn(request: ModelRequest, { type, status, evidence }: Refusal): Refused | undefined {
  // llama.cpp answers 500 to what its template or its model cannot take. A body may be too large for its images.
  if (type !== "fatal" && status !== 500 && status !== 413) return undefined;
  const { messages, refused = {} } = request;
  const known = refusedBy(request);

  const [form] = FORMS.find(([name, words]) => words.test(evidence) && !known.forms.has(name)) ?? [];
  if (form) return { ...refused, forms: [...(refused.forms ?? []), form] };

  const hasReasoning = messages.some(
    (it, index) => it.role === "assistant" && index >= known.reasoningBefore && it.parts.some(isSignedOrReasoning),
  );
  if (type === "fatal" && hasReasoning && ABOUT_REASONING.test(evidence)) return { ...refused, reasoning: true };

  // Servers have no common words for refusing an image. The newest go first, which leaves the prefix as it was.
  if (status === 500 && !ABOUT_IMAGES.test(evidence)) return undefined;
  const shownIn = (some: Message[]) =>
    some.flatMap((it) => (it.role === "tool" && it.images?.length && !known.images.has(it.callId) ? it.callId : []));
  const newest = shownIn(messages.slice(messages.findLastIndex(({ role }) => role === "assistant") + 1));
  const images = newest.length > 0 ? newest : shownIn(messages);
  return images.length > 0 ? { ...refused, images: [...(refused.images ?? []), ...images] } : undefined;
}

function isSignedOrReasoning(part: { type: string; provider?: object }): boolean {
  return part.type === "reasoning" || part.provider !== undefined;
}
