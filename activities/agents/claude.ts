import { writeFileSync } from "node:fs";
import { join } from "node:path";
import { z } from "zod";
import { NO_TOKENS, type TokenUsage } from "../../core/model/message.ts";
import { AGENT_PROGRAMS } from "../../store/agents/check.ts";
import {
  type Cause,
  failure,
  type Launch,
  LONGEST_CALL_MS,
  type Program,
  type ProgramKind,
  type Progress,
  strayTool,
  TOKEN_VARIABLE,
  TOOL_SERVER,
} from "./program.ts";

const { title } = AGENT_PROGRAMS.claude;
const OURS = `mcp__${TOOL_SERVER}__`;

const SWITCHES = {
  // Otherwise `@/any/path` in a prompt has that host file read into it, with no tool involved.
  CLAUDE_CODE_DISABLE_ATTACHMENTS: "1",
  CLAUDE_CODE_DISABLE_FILE_MENTIONS: "1",
  CLAUDE_CODE_DISABLE_CLAUDE_MDS: "1",
  CLAUDE_CODE_DISABLE_AUTO_MEMORY: "1",
  // It would describe the empty folder on the host.
  CLAUDE_CODE_DISABLE_ENVIRONMENT_INFO: "1",
  CLAUDE_CODE_DISABLE_NONESSENTIAL_TRAFFIC: "1",
  ENABLE_CLAUDEAI_MCP_SERVERS: "false",
  ENABLE_TOOL_SEARCH: "false",
  // A call must be waited for, however long it takes, and its result must not be put in a file.
  CLAUDE_CODE_DISABLE_BACKGROUND_TASKS: "1",
  CLAUDE_CODE_MCP_AUTO_BACKGROUND_MS: "0",
  CLAUDE_CODE_MCP_TOOL_IDLE_TIMEOUT: "0",
  MCP_TOOL_TIMEOUT: String(LONGEST_CALL_MS),
  MAX_MCP_OUTPUT_TOKENS: "200000",
  // It may be killed at any moment, and its history is what a branch starts from.
  CLAUDE_CODE_EAGER_FLUSH: "1",
};

const count = z.number().nullish();
const Counts = z.object({
  input_tokens: count,
  output_tokens: count,
  cache_read_input_tokens: count,
  cache_creation_input_tokens: count,
});
type Counts = z.infer<typeof Counts>;

const text = z.string().default("");
const Block = z.object({
  type: z.string(),
  text,
  thinking: text,
  id: text,
  name: text,
  tool_use_id: text,
  is_error: z.boolean().optional(),
});

const Event = z.discriminatedUnion("type", [
  z.object({
    type: z.literal("system"),
    subtype: z.literal("init"),
    session_id: z.string(),
    tools: z.array(z.string()),
  }),
  z.object({
    type: z.literal("stream_event"),
    event: z.object({ type: z.string(), message: z.object({ id: z.string() }).optional(), usage: Counts.optional() }),
  }),
  z.object({
    type: z.literal("assistant"),
    uuid: z.string(),
    message: z.object({ id: z.string(), content: z.array(Block), usage: Counts }),
    error: z.string().optional(),
  }),
  z.object({ type: z.literal("user"), uuid: z.string(), message: z.object({ content: z.array(Block) }) }),
  z.object({
    type: z.literal("result"),
    is_error: z.boolean(),
    result: z.string().optional(),
    errors: z.array(z.string()).optional(),
    api_error_status: z.number().nullish(),
  }),
]);
type EventOf<Type> = Extract<z.infer<typeof Event>, { type: Type }>;

export const claude: ProgramKind = {
  start: (launch) => new Claude(launch),
  canBranch: () => Promise.resolve(true),
};

class Claude implements Program {
  readonly command: Program["command"];
  readonly progress: Progress = { parts: [], usage: NO_TOKENS, openCalls: new Set(), isReplying: false };
  readonly callIdField = "claudecode/toolUseId";
  /** By the id of the reply. Its events each repeat or complete the counts. */
  readonly #counts = new Map<string, Counts>();
  /** The calls of tools that it should not have. */
  readonly #strayCalls = new Map<string, string>();
  #reply = "";
  #error: string | undefined;

  constructor(launch: Launch) {
    // Not on the command line, which other users can read: an `apiKeyHelper` may spell out its key.
    const settingsFile = join(launch.folder, "settings.json");
    writeFileSync(settingsFile, JSON.stringify({ ...launch.settings, disableAllHooks: true }), { mode: 0o600 });
    // `client_composed` asks for the text as it is, with no command or mention in it expanded.
    const message = { type: "user", message: { role: "user", content: launch.prompt }, client_composed: true };
    this.command = { args: argumentsOf(launch, settingsFile), env: SWITCHES, input: `${JSON.stringify(message)}\n` };
  }

  onEvent(given: unknown): void {
    const event = Event.safeParse(given).data;
    if (event?.type === "system") this.#opened(event);
    else if (event?.type === "stream_event") this.#streamed(event);
    else if (event?.type === "assistant") this.#replied(event);
    else if (event?.type === "user") this.#answered(event);
    else if (event?.type === "result") {
      const said = event.result ?? event.errors?.join(" ") ?? "";
      this.progress.end ??= event.is_error
        ? failure("claude", causeOf(this.#error, event.api_error_status), said)
        : { type: "done" };
    }
  }

  #opened({ session_id, tools }: EventOf<"system">): void {
    this.progress.session = session_id;
    const stray = tools.filter((tool) => !tool.startsWith(OURS));
    if (stray.length > 0) this.progress.end = strayTool("claude", stray.join(", "));
    else if (tools.length === 0) {
      const reason = `${title} did not connect to Drover's tools. Managed settings may forbid the MCP server "${TOOL_SERVER}".`;
      this.progress.end = { type: "retry", reason };
    }
  }

  #streamed({ event }: EventOf<"stream_event">): void {
    if (event.type === "message_start") this.#reply = event.message?.id ?? "";
    if (event.type === "message_start" || event.type === "message_stop")
      this.progress.isReplying = event.type === "message_start";
    if (event.usage) this.#count(this.#reply, event.usage);
  }

  #replied({ uuid, message, error }: EventOf<"assistant">): void {
    const { progress } = this;
    // A stream that broke is asked for again in one piece.
    if (message.id !== this.#reply) progress.isReplying = false;
    this.#error = error;
    if (error !== undefined) return;
    progress.at = uuid;
    this.#count(message.id, message.usage);
    for (const block of message.content) {
      if (block.type === "text") progress.parts.push({ type: "text", text: block.text });
      else if (block.thinking) progress.parts.push({ type: "reasoning", text: block.thinking });
      else if (block.type === "tool_use" && block.name.startsWith(OURS)) progress.openCalls.add(block.id);
      else if (block.type === "tool_use") this.#strayCalls.set(block.id, block.name);
    }
  }

  #answered({ uuid, message }: EventOf<"user">): void {
    this.progress.at = uuid;
    for (const { tool_use_id: id, is_error } of message.content) {
      this.progress.openCalls.delete(id);
      const stray = this.#strayCalls.get(id);
      if (stray !== undefined && !is_error) this.progress.end = strayTool("claude", stray);
    }
  }

  #count(reply: string, given: Counts): void {
    const known = this.#counts.get(reply) ?? {};
    for (const key of Counts.keyof().options) known[key] = Math.max(known[key] ?? 0, given[key] ?? 0);
    this.progress.usage = usageOf([...this.#counts.set(reply, known).values()]);
  }
}

function argumentsOf(
  { model, instructionsFile, toolsUrl, from, keepsHistory }: Launch,
  settingsFile: string,
): string[] {
  const server = { type: "http", url: toolsUrl, headers: { Authorization: `Bearer \${${TOKEN_VARIABLE}}` } };
  return [
    ["--print", "--verbose", "--include-partial-messages"],
    ["--input-format", "stream-json", "--output-format", "stream-json"],
    ["--tools", "", "--disable-slash-commands"],
    ["--setting-sources", "", "--settings", settingsFile],
    [
      "--strict-mcp-config",
      "--mcp-config",
      JSON.stringify({ mcpServers: { [TOOL_SERVER]: { ...server, alwaysLoad: true } } }),
    ],
    ["--permission-mode", "dontAsk", "--allowedTools", `mcp__${TOOL_SERVER}`],
    ["--system-prompt-file", instructionsFile],
    model === undefined ? [] : [`--model=${model}`],
    from === undefined ? [] : [`--resume=${from.session}`, `--resume-session-at=${from.at}`, "--fork-session"],
    keepsHistory ? [] : ["--no-session-persistence"],
  ].flat();
}

function usageOf(replies: Counts[]): TokenUsage {
  const sum = (key: keyof Counts) => replies.reduce((total, counts) => total + (counts[key] ?? 0), 0);
  const [cacheReadTokens, cacheWriteTokens] = [sum("cache_read_input_tokens"), sum("cache_creation_input_tokens")];
  const inputTokens = sum("input_tokens") + cacheReadTokens + cacheWriteTokens;
  return { inputTokens, outputTokens: sum("output_tokens"), cacheReadTokens, cacheWriteTokens };
}

function causeOf(error: string | undefined, status: number | null | undefined): Cause {
  if (error === "rate_limit" || error === "billing_error") return "allowance";
  if (error === "authentication_failed") return "login";
  const isLasting = error === "invalid_request" || error === "model_not_found" || [400, 403, 404].includes(status ?? 0);
  return isLasting ? "lasting" : "passing";
}
