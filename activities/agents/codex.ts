import { setTimeout } from "node:timers/promises";
import { z } from "zod";
import type { Json } from "../../core/json.ts";
import { NO_TOKENS } from "../../core/model/message.ts";
import { codexHome } from "../../store/agents/setup.ts";
import { CodexHistory, CodexUsage } from "./codex-history.ts";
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

/** No setting removes `apply_patch`. With no environment to act in, it fails, as does any tool for files or commands. */
const NO_ENVIRONMENT = { CODEX_EXEC_SERVER_URL: "none" };

const FEATURES_OFF = [
  ["shell_tool", "shell_snapshot", "view_image", "image_generation", "code_mode_host", "sleep_tool", "goals"],
  ["browser_use", "computer_use", "apps", "plugins", "tool_suggest", "hooks", "memories"],
  ["skill_mcp_dependency_install", "daemon_auto_start", "unbounded_connection_retries"],
].flat();

const SWITCHES = {
  // A second wall, should a later version ignore the first.
  sandbox_mode: "read-only",
  approval_policy: "never",
  // Told of that sandbox, the model would believe that it cannot write with Drover's tools either.
  include_permissions_instructions: false,
  web_search: "disabled",
  agents: { enabled: false },
  project_root_markers: [],
  project_doc_max_bytes: 0,
  tool_output_token_limit: 200_000,
  analytics: { enabled: false },
  features: Object.fromEntries(FEATURES_OFF.map((feature) => [feature, false])),
};

/** The bookmark of a thread that has stopped. Any other names the call at which the thread waits. */
const THE_END = "end";
/** Tokens that are recorded later than this count towards the next turn. */
const LONGEST_COUNT_WAIT_MS = 2000;

const HARMLESS_ITEMS = ["agent_message", "reasoning", "todo_list", "error"];

/** The rules are one argument of a command, which Linux limits to 128 KiB. */
const MAX_RULES = 1000;
const MAX_NAME_LENGTH = 64;
const MENTION = /\$([\w:-]+)/g;
/** `[$any](PATH)` names a skill by its file. */
const LINK_START = /\[(?=\$[\w:-]+\]\s*\()/g;

const Item = z.object({
  id: z.string(),
  type: z.string(),
  text: z.string().default(""),
  server: z.string().optional(),
  tool: z.string().default(""),
});
const Event = z.discriminatedUnion("type", [
  z.object({ type: z.literal("thread.started"), thread_id: z.string() }),
  z.object({ type: z.enum(["item.started", "item.completed"]), item: Item }),
  z.object({ type: z.literal("turn.completed"), usage: CodexUsage }),
  z.object({ type: z.literal("turn.failed"), error: z.object({ message: z.string() }) }),
]);

export const codex: ProgramKind = {
  start: (launch) => new Codex(launch),
  /** Codex branches only from the end of a thread. */
  async canBranch({ session, at }, { setup: { env }, result }) {
    const history = new CodexHistory(codexHome(env), session);
    // A damaged history is as good as none.
    return (await history.readOn().catch(() => false)) && history.stopsAt(at, result);
  },
};

class Codex implements Program {
  readonly command: Program["command"];
  readonly progress: Progress = { parts: [], usage: NO_TOKENS, openCalls: new Set(), isReplying: false };
  #history: CodexHistory | undefined;

  constructor(private readonly launch: Launch) {
    const { prompt, rules } = withoutSkills(launch.prompt);
    this.command = { args: argumentsOf(launch, rules), env: NO_ENVIRONMENT, input: prompt };
  }

  onEvent(given: unknown): void {
    const { progress, launch } = this;
    const event = Event.safeParse(given).data;
    if (event === undefined) return;
    if (event.type === "thread.started") {
      progress.session = event.thread_id;
      if (launch.keepsHistory) this.#history = new CodexHistory(codexHome(launch.env), event.thread_id);
    } else if (event.type === "turn.completed") {
      // In a branch, this count includes the parent's.
      if (launch.from === undefined) progress.usage = event.usage;
      progress.end ??= { type: "done" };
    } else if (event.type === "turn.failed")
      progress.end ??= failure("codex", causeOf(event.error.message), event.error.message);
    else this.#onItem(event.item, event.type === "item.completed");
  }

  async catchUp(meta: Record<string, unknown> | undefined): Promise<void> {
    const history = this.#history;
    const call = z.string().safeParse(meta?.callId).data;
    this.progress.at = meta === undefined ? THE_END : call;
    if (history === undefined) return;
    const deadline = Date.now() + LONGEST_COUNT_WAIT_MS;
    while ((await history.readOn()) && call && !history.counted.has(call) && Date.now() < deadline)
      await setTimeout(20);
    if (history.usage.inputTokens > this.progress.usage.inputTokens) this.progress.usage = history.usage;
  }

  #onItem({ id, type, text, server, tool }: z.infer<typeof Item>, isComplete: boolean): void {
    const { progress } = this;
    // Codex answers these itself, by asking the one server that it has.
    if (type === "mcp_tool_call" && /^(list|read)_mcp_resource/.test(tool)) return;
    if (type === "mcp_tool_call" && server === TOOL_SERVER) progress.openCalls[isComplete ? "delete" : "add"](id);
    else if (!HARMLESS_ITEMS.includes(type)) progress.end = strayTool("codex", server ? `${server}.${tool}` : type);
    else if (isComplete && text) progress.parts.push({ type: type === "reasoning" ? "reasoning" : "text", text });
  }
}

function argumentsOf(
  { model, settings, instructionsFile, toolsUrl, from, keepsHistory }: Launch,
  skillRules: Json[],
): string[] {
  const server = {
    url: toolsUrl,
    bearer_token_env_var: TOKEN_VARIABLE,
    required: true,
    default_tools_approval_mode: "approve",
    // Otherwise the model reaches them only through scripts that Codex runs.
    omit_tools_from: ["code_mode", "deferred"],
    startup_timeout_sec: 60,
    tool_timeout_sec: Math.floor(LONGEST_CALL_MS / 1000),
  };
  const config = {
    ...settings,
    ...SWITCHES,
    skills: { include_instructions: false, bundled: { enabled: false }, config: skillRules },
    ...(model !== undefined && { model }),
    model_instructions_file: instructionsFile,
    mcp_servers: { [TOOL_SERVER]: server },
  };
  return [
    ["exec", "--json", "--ignore-user-config", "--ignore-rules", "--skip-git-repo-check"],
    Object.entries(config).flatMap(([key, value]) => ["--config", `${key}=${inlineToml(value)}`]),
    keepsHistory ? [] : ["--ephemeral"],
    from === undefined ? ["-"] : ["fork", "--", from.session, "-"],
  ].flat();
}

function inlineToml(value: Json): string {
  if (typeof value !== "object" || value === null) return JSON.stringify(value);
  if (Array.isArray(value)) return `[${value.map(inlineToml).join(",")}]`;
  const fields = Object.entries(value).map(([key, field]) => `${JSON.stringify(key)}=${inlineToml(field)}`);
  return `{${fields.join(",")}}`;
}

/** Codex gives only a sentence to go by. */
function causeOf(said: string): Cause {
  if (/usage limit|quota|out of credits|spend cap/i.test(said)) return "allowance";
  if (/\b401\b|log ?in|sign in/i.test(said)) return "login";
  return /\b40[034]\b|invalid_request/.test(said) ? "lasting" : "passing";
}

/**
 * `$name` in a prompt has Codex read the user's skill of that name into it, and no setting stops that. A prompt quotes
 * files and output, so each name in it is switched off. The text changes only where no such rule can be made.
 */
export function withoutSkills(prompt: string): { prompt: string; rules: Json[] } {
  const names = new Set<string>();
  const harmless = prompt.replace(LINK_START, "[ ").replace(MENTION, (mention, name: string) => {
    if (names.size < MAX_RULES && name.length <= MAX_NAME_LENGTH) names.add(name);
    return names.has(name) ? mention : `$ ${name}`;
  });
  return { prompt: harmless, rules: [...names].map((name) => ({ name, enabled: false })) };
}
