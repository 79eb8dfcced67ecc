import { CallLedger, demand, halves } from "./rules.ts";

/** Like a local server, this takes any field, and a request with no key. */
export const chat = {
  format: "chat",
  isAuthorized: (headers, key) => [undefined, `Bearer ${key}`].includes(headers.authorization),
  read,
  respond,
};

function read(body) {
  demand(body.tools?.length !== 0, "tools must not be empty");
  const ledger = new CallLedger();
  for (const { role, content, tool_calls = [], tool_call_id } of body.messages) {
    if (role === "tool") ledger.result(tool_call_id);
    else ledger.demandAllAnswered();
    demand(content || tool_calls.length > 0, "a message must have content or tool_calls");
    for (const { id, function: call } of tool_calls) {
      ledger.call({ id, name: call.name, input: JSON.parse(call.arguments) });
    }
  }
  ledger.demandAllAnswered();
  return {
    messages: body.messages.filter(({ content }) => content).map(({ role, content }) => ({ role, text: content })),
    turn: body.messages.filter(({ role }) => role === "assistant").length,
    blocks: [...(body.tools ?? []), ...body.messages].map((block) => JSON.stringify(block)),
  };
}

function respond({ text = "", reasoning = "", calls, stop }, { body }, usage) {
  const chunk = (delta, finish_reason = null) => ({ model: body.model, choices: [{ index: 0, delta, finish_reason }] });
  const counts = {
    prompt_tokens: usage.input,
    completion_tokens: usage.output,
    prompt_tokens_details: { cached_tokens: usage.read },
  };
  return {
    content: [
      chunk({ role: "assistant", content: null }),
      ...halves(reasoning).map((half) => chunk({ reasoning_content: half })),
      ...halves(text).map((half) => chunk({ content: half })),
      ...calls.flatMap(({ id, tool, rawArgs }, index) => [
        chunk({ tool_calls: [{ index, id: id || undefined, type: "function", function: { name: tool } }] }),
        ...halves(rawArgs).map((half) => chunk({ tool_calls: [{ index, function: { arguments: half } }] })),
      ]),
    ],
    ending: [
      chunk({}, stop ?? (calls.length > 0 ? "tool_calls" : "stop")),
      ...(body.stream_options?.include_usage ? [{ choices: [], usage: counts }] : []),
      "[DONE]",
    ],
  };
}
