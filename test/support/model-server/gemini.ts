import { demand, demandKnownFields, digest, halves } from "./rules.ts";

const FIELDS = "contents systemInstruction tools toolConfig generationConfig safetySettings labels";
/** What Google documents for a call that Gemini did not make. */
const NO_SIGNATURE = "skip_thought_signature_validator";

export const gemini = {
  format: "gemini",
  isAuthorized: (headers, key) => headers["x-goog-api-key"] === key,
  errorEvent: ({ type, message }) => ({ error: { code: 503, status: type, message } }),
  read,
  respond,
};

function read(body) {
  demandKnownFields(body, FIELDS);
  const messages = (body.systemInstruction?.parts ?? []).map(({ text }) => ({ role: "system", text }));
  let calls = [];
  for (const { role, parts } of body.contents) {
    demand(parts.length > 0, "contents.parts must not be empty");
    const responses = parts.filter((part) => part.functionResponse);
    demand(
      responses.length === calls.length && (calls.length === 0 || parts.length === calls.length),
      "Please ensure that the number of function response parts is equal to the number of function call parts of the function call turn.",
    );
    calls = parts.filter((part) => part.functionCall);
    if (calls.length > 0) {
      const [{ thoughtSignature, functionCall }] = calls;
      demand(thoughtSignature, "Function call is missing a thought_signature in functionCall parts.");
      demand([NO_SIGNATURE, digest(functionCall.name)].includes(thoughtSignature), "Corrupted thought signature.");
    }
    for (const { text, thought, functionResponse } of parts) {
      if (functionResponse) messages.push({ role: "tool", text: functionResponse.response.content });
      else if (text && !thought) messages.push({ role: role === "model" ? "assistant" : "user", text });
    }
  }
  demand(calls.length === 0, "tool calls without a result");
  return {
    messages,
    turn: body.contents.filter(({ role }) => role === "model").length,
    blocks: [body.tools ?? [], body.systemInstruction ?? {}, ...body.contents].map((block) => JSON.stringify(block)),
  };
}

/** Calls come whole and with no id, and only the first is signed. */
function respond({ text = "", reasoning = "", calls, stop = "STOP" }, _, usage) {
  const chunk = (part, rest = {}) => ({ candidates: [{ content: { role: "model", parts: [part] }, ...rest }] });
  const usageMetadata = {
    promptTokenCount: usage.input,
    cachedContentTokenCount: usage.read,
    candidatesTokenCount: usage.output,
  };
  return {
    content: [
      ...halves(reasoning).map((half) => chunk({ text: half, thought: true })),
      ...halves(text).map((half) => chunk({ text: half })),
      ...calls.map(({ tool, rawArgs }, index) =>
        chunk({
          functionCall: { name: tool, args: JSON.parse(rawArgs) },
          thoughtSignature: index === 0 ? digest(tool) : undefined,
        }),
      ),
    ],
    ending: [{ ...chunk({ text: "" }, { finishReason: stop }), usageMetadata }],
  };
}
