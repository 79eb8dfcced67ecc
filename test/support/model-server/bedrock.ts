import { createHash, createHmac } from "node:crypto";
import { crc32 } from "node:zlib";
import { CallLedger, demand, demandKnownFields, digest, halves } from "./rules.ts";

const FIELDS =
  "messages system inferenceConfig toolConfig guardrailConfig additionalModelRequestFields " +
  "additionalModelResponseFieldPaths requestMetadata performanceConfig";

/** The Converse API. */
export const bedrock = {
  format: "bedrock",
  contentType: "application/vnd.amazon.eventstream",
  isAuthorized: (headers, key, request) => headers.authorization === `Bearer ${key}` || isSigned(headers, key, request),
  errorEvent: ({ type, message }) => ["modelStreamErrorException", { message: `${type}: ${message}` }],
  frame,
  read,
  respond,
};

/** Signature Version 4, which covers the body. */
function isSigned(headers, secret, { url, raw }) {
  const [, scope, names, signature] =
    /^AWS4-HMAC-SHA256 Credential=\w+\/(\S+), SignedHeaders=(\S+), Signature=(\w+)$/.exec(headers.authorization) ?? [];
  if (!scope?.endsWith("/eu-west-1/bedrock/aws4_request")) return false;
  const sha256 = (text) => createHash("sha256").update(text).digest("hex");
  const hmac = (key, text) => createHmac("sha256", key).update(text).digest();
  const lines = names.split(";").map((name) => `${name}:${headers[name]}\n`);
  const path = url.split("/").map(encodeURIComponent).join("/");
  const request = ["POST", path, "", lines.join(""), names, sha256(raw)].join("\n");
  const signed = ["AWS4-HMAC-SHA256", headers["x-amz-date"], scope, sha256(request)].join("\n");
  return hmac(scope.split("/").reduce(hmac, `AWS4${secret}`), signed).toString("hex") === signature;
}

function read(body, model) {
  demandKnownFields(body, FIELDS);
  const isClaude = model.includes("claude");
  const blocks = (body.toolConfig?.tools ?? []).map((tool) => JSON.stringify(tool));
  const breakpoints = [];
  const messages = [];
  const ledger = new CallLedger();
  for (const [index, { role, content }] of [{ role: "system", content: body.system }, ...body.messages].entries()) {
    demand(
      index === 0 || role === (index % 2 ? "user" : "assistant"),
      "roles must alternate between user and assistant",
    );
    if (role === "assistant") ledger.demandAllAnswered();
    const results = content.filter((block) => block.toolResult);
    demand(
      isClaude || results.length === 0 || results.length === content.length,
      "Conversation blocks and tool result blocks cannot be provided in the same turn.",
    );
    for (const block of content) {
      const { text, toolUse, toolResult, reasoningContent, cachePoint } = block;
      demand(isClaude || !cachePoint, "You invoked an unsupported model or your request did not allow prompt caching.");
      if (cachePoint) breakpoints.push(blocks.length - 1);
      else blocks.push(JSON.stringify({ role, ...block }));
      demand(text === undefined || text.trim(), "The text field in the ContentBlock object is blank.");
      if (text) messages.push({ role, text });
      if (toolUse) ledger.call({ id: toolUse.toolUseId, ...toolUse });
      if (toolResult) ledger.result(toolResult.toolUseId);
      if (toolResult) messages.push({ role: "tool", text: toolResult.content[0].text });
      const thought = reasoningContent?.reasoningText;
      demand(!thought || thought.signature === digest(thought.text), "invalid signature");
    }
  }
  ledger.demandAllAnswered();
  demand(breakpoints.length <= 4, "a maximum of 4 blocks with cache_control may be provided");
  return { blocks, breakpoints, messages, turn: body.messages.filter(({ role }) => role === "assistant").length };
}

function respond({ text, reasoning, calls, stop }, _, usage) {
  const blocks = [];
  if (reasoning !== undefined) {
    const pieces = [...halves(reasoning).map((half) => ({ text: half })), { signature: digest(reasoning) }];
    blocks.push({ deltas: pieces.map((reasoningContent) => ({ reasoningContent })) });
  }
  if (text !== undefined) blocks.push({ deltas: halves(text).map((half) => ({ text: half })) });
  for (const { id, tool, rawArgs } of calls) {
    const deltas = halves(rawArgs).map((input) => ({ toolUse: { input } }));
    blocks.push({ start: { toolUse: { toolUseId: id, name: tool } }, deltas });
  }
  const counts = {
    inputTokens: usage.input - usage.read - usage.written,
    outputTokens: usage.output,
    cacheReadInputTokens: usage.read,
    cacheWriteInputTokens: usage.written,
  };
  return {
    content: [
      ["messageStart", { role: "assistant" }],
      ...blocks.flatMap(({ start, deltas }, contentBlockIndex) => [
        ...(start ? [["contentBlockStart", { contentBlockIndex, start }]] : []),
        ...deltas.map((delta) => ["contentBlockDelta", { contentBlockIndex, delta }]),
        ["contentBlockStop", { contentBlockIndex }],
      ]),
    ],
    ending: [
      ["messageStop", { stopReason: stop ?? (calls.length > 0 ? "tool_use" : "end_turn") }],
      ["metadata", { usage: counts }],
    ],
  };
}

/** AWS's event stream: two lengths and their checksum, string headers, the payload, and a checksum of it all. */
function frame([name, payload]) {
  const kind = name.endsWith("Exception") ? "exception" : "event";
  const header = (key, value) => [key.length, ...Buffer.from(key), 7, 0, value.length, ...Buffer.from(value)];
  const headers = Buffer.from([...header(":message-type", kind), ...header(`:${kind}-type`, name)]);
  const body = Buffer.from(JSON.stringify(payload));
  const word = (value) => Buffer.from(value.toString(16).padStart(8, "0"), "hex");
  const checked = (...parts) => Buffer.concat([...parts, word(crc32(Buffer.concat(parts)))]);
  return checked(checked(word(16 + headers.length + body.length), word(headers.length)), headers, body);
}
