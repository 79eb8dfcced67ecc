import { CallLedger, demand, demandKnownFields, digest, halves } from "./rules.ts";

const FIELDS =
  "model max_tokens messages system tools tool_choice stream temperature top_p top_k stop_sequences thinking " +
  "output_config metadata service_tier context_management";

export const anthropic = {
  format: "anthropic",
  isAuthorized: (headers, key) => headers["x-api-key"] === key && headers["anthropic-version"] === "2023-06-01",
  read,
  respond,
};

function read(body) {
  demandKnownFields(body, FIELDS);
  demand(body.max_tokens > 0, "max_tokens is required");
  demand(body.messages[0]?.role === "user", "the first message must be the user's");
  const blocks = [];
  const breakpoints = [];
  const messages = [];
  const ledger = new CallLedger();
  const add = (role, { cache_control, ...block }) => {
    if (cache_control) breakpoints.push(blocks.length);
    demand(!cache_control || !block.type?.includes("thinking"), "thinking blocks take no cache_control");
    demand(block.type !== "text" || block.text.trim(), "text blocks must contain non-whitespace text");
    if (block.type === "text") messages.push({ role, text: block.text });
    blocks.push(JSON.stringify({ role, ...block }));
  };

  for (const tool of body.tools ?? []) add("tools", tool);
  for (const block of body.system ?? []) add("system", block);
  for (const { role, content } of body.messages) {
    demand(content.length > 0, "messages must have non-empty content");
    demand(!content.at(-1).type.includes("thinking"), "the final block of a message cannot be thinking");
    if (role === "assistant") ledger.demandAllAnswered();
    const prefix = [...blocks];
    for (const block of content) {
      if (role === "user" && block.type === "text") ledger.demandAllAnswered();
      checkBlock(block, prefix, ledger);
      if (block.type === "tool_result") messages.push({ role: "tool", text: block.content });
      add(role, block);
    }
  }
  ledger.demandAllAnswered();
  demand(breakpoints.length <= 4, "a maximum of 4 blocks with cache_control may be provided");
  return { blocks, breakpoints, messages, turn: body.messages.filter(({ role }) => role === "assistant").length };
}

/** A signature covers its block and everything before the turn, as on the newest models. */
function checkBlock(block, prefix, ledger) {
  if (block.type === "thinking") demand(block.signature === digest(prefix, block.thinking), "invalid signature");
  if (block.type === "redacted_thinking") demand(block.data === digest(prefix), "invalid redacted thinking");
  if (block.type === "tool_use") ledger.call(block);
  if (block.type === "tool_result") {
    ledger.result(block.tool_use_id);
    demand(!block.is_error || block.content, "content cannot be empty if is_error is true");
  }
}

function respond({ text, reasoning, redacted, calls, stop }, { body, blocks: prefix }, usage) {
  const blocks = [];
  if (reasoning !== undefined) {
    const deltas = halves(reasoning).map((thinking) => ({ type: "thinking_delta", thinking }));
    const signature = { type: "signature_delta", signature: digest(prefix, reasoning) };
    blocks.push([{ type: "thinking", thinking: "", signature: "" }, ...deltas, signature]);
  }
  if (redacted) blocks.push([{ type: "redacted_thinking", data: digest(prefix) }]);
  if (text !== undefined) {
    blocks.push([{ type: "text", text: "" }, ...halves(text).map((half) => ({ type: "text_delta", text: half }))]);
  }
  for (const { id, tool, rawArgs } of calls) {
    const deltas = halves(rawArgs).map((half) => ({ type: "input_json_delta", partial_json: half }));
    blocks.push([{ type: "tool_use", id, name: tool, input: {} }, ...deltas]);
  }
  const inputUsage = {
    input_tokens: usage.input - usage.read - usage.written,
    cache_read_input_tokens: usage.read,
    cache_creation_input_tokens: usage.written,
    output_tokens: 1,
  };
  const stop_reason = stop ?? (calls.length > 0 ? "tool_use" : "end_turn");
  return {
    content: [
      { type: "message_start", message: { id: "msg_1", role: "assistant", model: body.model, usage: inputUsage } },
      { type: "ping" },
      ...blocks.flatMap(([content_block, ...deltas], index) => [
        { type: "content_block_start", index, content_block },
        ...deltas.map((delta) => ({ type: "content_block_delta", index, delta })),
        { type: "content_block_stop", index },
      ]),
    ],
    ending: [
      { type: "message_delta", delta: { stop_reason, stop_sequence: null }, usage: { output_tokens: usage.output } },
      { type: "message_stop" },
    ],
  };
}
