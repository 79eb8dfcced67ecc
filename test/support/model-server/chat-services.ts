import { chat } from "./chat.ts";
import { demand, digest, halves } from "./rules.ts";

// Chat Completions as particular services speak it. Each is the routes for `startModelServer`.

function service({ check, reasoningDeltas }) {
  const wire = {
    ...chat,
    read(body) {
      body.messages.forEach((message, index) => check(message, body.messages[index - 1]));
      return chat.read(body);
    },
    respond({ reasoning = "", ...reply }, request, usage) {
      const { content, ending } = chat.respond(reply, request, usage);
      const thoughts = reasoningDeltas(reasoning).map((delta) => ({ choices: [{ index: 0, delta }] }));
      return { content: [...thoughts, ...content], ending };
    },
  };
  return { "/v1/chat/completions": wire };
}

function demandNo(message, ...fields) {
  for (const field of fields) demand(!(field in message), `property 'messages.assistant.${field}' is unsupported`);
}

export const deepSeek = service({
  check: ({ tool_calls, reasoning_content }) =>
    demand(
      !tool_calls || typeof reasoning_content === "string",
      "The `reasoning_content` in the thinking mode must be passed back to the API.",
    ),
  reasoningDeltas: (text) => ["", ...halves(text)].map((reasoning_content) => ({ reasoning_content })),
});

export const cerebras = service({
  check: (message) => demandNo(message, "reasoning_content", "reasoning_details"),
  reasoningDeltas: (text) => halves(text).map((reasoning) => ({ reasoning })),
});

export const openRouter = service({
  check({ reasoning_details = [] }) {
    for (const { type, text, signature } of reasoning_details)
      demand(type !== "reasoning.text" || signature === digest(text), "Invalid `signature` in `thinking` block");
  },
  reasoningDeltas(text) {
    const piece = (fields) => ({ reasoning_details: [{ type: "reasoning.text", index: 0, ...fields }] });
    return [
      ...halves(text).map((half) => ({ reasoning: half, ...piece({ text: half, signature: "" }) })),
      piece({ signature: digest(text) }),
      { reasoning_details: [{ type: "reasoning.encrypted", index: 1, data: "sealed" }] },
    ];
  },
});

export const mistral = service({
  check(message, previous) {
    demandNo(message, "reasoning_content", "reasoning");
    demand(message.role !== "user" || previous.role !== "tool", "Unexpected role 'user' after role 'tool'");
  },
  reasoningDeltas: (whole) =>
    halves(whole).map((text) => ({ content: [{ type: "thinking", thinking: [{ type: "text", text }] }] })),
});
