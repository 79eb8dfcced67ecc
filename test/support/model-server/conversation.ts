import { callModel } from "../../../activities/model/model.ts";
import { modelAccess } from "../../../core/model/access.ts";
import { Message, toolCalls } from "../../../core/model/message.ts";
import { ModelOptions } from "../../../core/model/model.ts";
import { ROUTES, startModelServer } from "./index.ts";

export const MODELS = ["anthropic:claude-test", "openai:gpt-test", "chat:local"];
export const CLOUD_MODELS = [
  "azure:my-deployment",
  "bedrock:eu.anthropic.claude-test-v1:0",
  "gemini:gemini-3-test",
  "vertex:gemini-3-test",
];

const BASH = {
  name: "bash",
  description: "Runs a command.",
  parameters: { type: "object", properties: { command: { type: "string" } }, required: ["command"] },
};

const servers = [];
afterEach(() => Promise.all(servers.splice(0).map((server) => server.stop())));

/** A transcript and a server that lasts for one test, for tests of `callModel`. */
export async function converse(model, replies, options = {}, routes = {}) {
  const server = await startModelServer(replies, { ...ROUTES, ...routes });
  const env = { ...server.env, ...server.cloudEnv };
  servers.push(server);
  const messages = [
    { role: "system", text: "You fix bugs.", tools: [BASH] },
    { role: "user", text: "Fix the parser." },
  ];

  /** One attempt that leaves the transcript alone. */
  const call = (overrides = {}) =>
    callModel({
      model,
      options: ModelOptions.parse(options),
      access: modelAccess(overrides.model ?? model, options, env),
      messages,
      cacheKey: "run-1",
      signal: new AbortController().signal,
      ...overrides,
    });

  /** Demands a turn, and appends it as a run would: through JSON, with a result for each call. */
  async function turn(overrides = {}) {
    const result = await call(overrides);
    if (result.type !== "turn") throw new Error(`Expected a turn, got ${result.type}: ${result.reason}`);
    messages.push(Message.parse(JSON.parse(JSON.stringify(result.message))));
    for (const { id, name } of toolCalls(result.message)) {
      messages.push({ role: "tool", callId: id, name, text: "ok", isError: false });
    }
    return result;
  }

  const say = (text) => messages.push({ role: "user", text });
  return { server, env, messages, call, turn, say };
}
