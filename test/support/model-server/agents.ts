import { anthropic } from "./anthropic.ts";
import { openai } from "./openai.ts";
import { CallLedger, demandPythonPatterns } from "./rules.ts";

// The two formats as Claude Code and Codex speak them. They send much that Drover's own client does not, so only the
// pairing of calls and results is checked. A reply's tool is one of Drover's, unless it is written `own:NAME`.

const ownName = (tool) => /^own:(.*)/.exec(tool)?.[1];
const blocksOf = (content) => (typeof content === "string" ? [{ type: "text", text: content }] : (content ?? []));
const textOf = (content) =>
  blocksOf(content)
    .map(({ text }) => text)
    .join("\n");

let replies = 0;

const claude = {
  ...anthropic,
  isAuthorized: (headers, key) => headers["x-api-key"] === key || headers.authorization === `Bearer ${key}`,

  read(body) {
    const ledger = new CallLedger();
    const messages = body.messages.flatMap(({ role, content }) =>
      blocksOf(content).flatMap((block) => {
        if (block.type === "tool_use") ledger.call(block);
        if (block.type !== "tool_result") return block.type === "text" ? { role, text: block.text } : [];
        ledger.result(block.tool_use_id);
        return { role: "tool", text: textOf(block.content) };
      }),
    );
    ledger.demandAllAnswered();
    return { messages, blocks: [], breakpoints: [], turn: ++replies };
  },

  respond(reply, request, usage) {
    const calls = reply.calls.map((call) => ({ ...call, tool: ownName(call.tool) ?? `mcp__drover__${call.tool}` }));
    const events = anthropic.respond({ ...reply, calls }, request, { ...usage, input: 100, read: 0, written: 0 });
    Object.assign(events.content[0].message, { id: `msg_${request.turn}`, type: "message", content: [] });
    return events;
  },
};

const codex = {
  ...openai,

  read(body) {
    demandPythonPatterns(body.tools);
    const ledger = new CallLedger();
    const messages = body.input.flatMap((item) => {
      if (item.type.endsWith("_call")) ledger.call({ id: item.call_id, name: item.name, input: {} });
      if (!item.type.endsWith("_call_output"))
        return item.type === "message" ? { role: item.role, text: textOf(item.content) } : [];
      ledger.result(item.call_id);
      return { role: "tool", text: textOf(item.output) };
    });
    ledger.demandAllAnswered();
    return { messages, blocks: [], turn: ++replies };
  },

  respond({ text, calls }, { turn }, { output }) {
    const said = text ? [{ type: "message", role: "assistant", content: [{ type: "output_text", text }] }] : [];
    const called = calls.map(({ id: call_id, tool, rawArgs }) => {
      const [name, args] = [ownName(tool), JSON.parse(rawArgs)];
      if (typeof args === "string") return { type: "custom_tool_call", call_id, name, input: args };
      const target = name ? { name } : { namespace: "mcp__drover", name: tool };
      return { type: "function_call", call_id, ...target, arguments: rawArgs };
    });
    const id = `resp_${turn}`;
    const usage = { input_tokens: 100, output_tokens: output, total_tokens: 100 + output };
    return {
      content: [
        { type: "response.created", response: { id } },
        ...[...said, ...called].map((item) => ({ type: "response.output_item.done", item })),
      ],
      ending: [{ type: "response.completed", response: { id, usage } }],
    };
  },
};

export const AGENT_ROUTES = { "/v1/messages?beta=true": claude, "/v1/responses": codex };
