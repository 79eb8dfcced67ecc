import { CallLedger, demand, demandKnownFields, demandPythonPatterns, digest, halves } from "./rules.ts";

const FIELDS =
  "model input tools tool_choice stream store include prompt_cache_key max_output_tokens temperature top_p " +
  "reasoning text metadata service_tier parallel_tool_calls truncation";

export const openai = {
  format: "openai",
  isAuthorized: (headers, key) => headers.authorization === `Bearer ${key}`,
  read,
  respond,
};

const isFromModel = (item) => item?.role === "assistant" || ["reasoning", "function_call"].includes(item?.type);
const summaryText = (item) => item.summary.map(({ text }) => text).join("");

function read(body) {
  demandKnownFields(body, FIELDS);
  demand((body.prompt_cache_key ?? "").length <= 64, "prompt_cache_key is too long");
  demandPythonPatterns(body.tools);
  const messages = [];
  const ledger = new CallLedger();
  for (const [index, item] of body.input.entries()) {
    if (item.type === "function_call") {
      ledger.call({ id: item.call_id, name: item.name, input: JSON.parse(item.arguments) });
    } else if (item.type === "function_call_output") {
      ledger.result(item.call_id);
      messages.push({ role: "tool", text: item.output });
    } else if (item.type === "reasoning") {
      demand(item.encrypted_content === digest(item.id, summaryText(item)), "encrypted content could not be verified");
      demand(isFromModel(body.input[index + 1]), "reasoning was provided without its required following item");
    } else {
      demand(item.role, `item ${item.id} not found: items are not stored`, 404);
      const text = typeof item.content === "string" ? item.content : item.content.map((part) => part.text).join("");
      messages.push({ role: item.role === "developer" ? "system" : item.role, text });
    }
  }
  ledger.demandAllAnswered();
  return {
    messages,
    turn: body.input.filter((item, index) => isFromModel(item) && !isFromModel(body.input[index - 1])).length,
    blocks: [...(body.tools ?? []), ...body.input].map((block) => JSON.stringify(block)),
  };
}

function respond({ text, reasoning, calls, stop }, { body, turn }, usage) {
  const items = [];
  if (reasoning !== undefined) items.push(reasoningItem(`rs_${turn}`, reasoning, body));
  if (text !== undefined) {
    const item = { type: "message", id: `msg_${turn}`, role: "assistant" };
    const events = halves(text).map((delta) => ({ type: "response.output_text.delta", content_index: 0, delta }));
    items.push({ item, events, done: { content: [{ type: "output_text", text }] } });
  }
  for (const [index, { id, tool, rawArgs }] of calls.entries()) {
    const item = { type: "function_call", id: `fc_${turn}_${index}`, call_id: id, name: tool, arguments: "" };
    const events = halves(rawArgs).map((delta) => ({ type: "response.function_call_arguments.delta", delta }));
    const status = stop && index === calls.length - 1 ? "incomplete" : "completed";
    items.push({ item, events, done: { arguments: rawArgs, status } });
  }
  const response = {
    incomplete_details: stop ? { reason: stop } : null,
    usage: {
      input_tokens: usage.input,
      input_tokens_details: { cached_tokens: usage.read, cache_write_tokens: usage.written },
      output_tokens: usage.output,
    },
  };
  return {
    content: [
      { type: "response.created", response: { id: `resp_${turn}`, created_at: 0, model: body.model } },
      ...items.flatMap(({ item, events, done }, output_index) => [
        { type: "response.output_item.added", output_index, item },
        ...events.map((event) => ({ ...event, output_index, item_id: item.id })),
        { type: "response.output_item.done", output_index, item: { ...item, ...done } },
      ]),
    ],
    ending: [{ type: stop ? "response.incomplete" : "response.completed", response }],
  };
}

/** The summary comes in two parts, and the encrypted content only at the item's end and only on request. */
function reasoningItem(id, reasoning, body) {
  const events = halves(reasoning).flatMap((delta, summary_index) => [
    { type: "response.reasoning_summary_part.added", summary_index },
    { type: "response.reasoning_summary_text.delta", summary_index, delta },
    { type: "response.reasoning_summary_part.done", summary_index },
  ]);
  const wanted = body.include?.includes("reasoning.encrypted_content");
  return {
    item: { type: "reasoning", id },
    events,
    done: { encrypted_content: wanted ? digest(id, reasoning) : null },
  };
}
