import type { CliAgent } from "../../core/model/agent.ts";
import type { AssistantMessage, Bookmark, TokenUsage } from "../../core/model/message.ts";
import { AGENT_PROGRAMS } from "../../store/agents/check.ts";
import type { AgentSetup } from "../../store/agents/setup.ts";

/** The name under which a program knows Drover's tools, and the variable that holds the key to them. */
export const TOOL_SERVER = "drover";
export const TOKEN_VARIABLE = "DROVER_TOOLS_TOKEN";

/** A hold or a command may take this long. It is the most that a timer of 32 bits can count. */
export const LONGEST_CALL_MS = 2 ** 31 - 1;

export interface Launch extends AgentSetup {
  /** One of the program's own names. Default: the user's choice. */
  model: string | undefined;
  instructionsFile: string;
  /** A private folder, which lasts as long as the process. */
  folder: string;
  toolsUrl: string;
  prompt: string;
  /** The conversation to branch from. */
  from: Bookmark | undefined;
  /** Whether the program may write the conversation into its own history. */
  keepsHistory: boolean;
}

/** `pause` is for what only the owner can mend, such as a login or an allowance. */
export interface Failure {
  type: "retry" | "pause";
  reason: string;
}

/** What a program's event stream has said. */
export interface Progress {
  /** The id of its conversation, once that is open. */
  session?: string;
  /** The last message at which that can be cut. */
  at?: string;
  /** Its words since the last turn. */
  parts: AssistantMessage["parts"];
  /** Since it started. */
  usage: TokenUsage;
  /** Its calls of Drover's tools that have no result yet. */
  openCalls: Set<string>;
  /** A reply is still streaming in, and may hold more words and its usage. */
  isReplying: boolean;
  end?: { type: "done" } | Failure;
}

/** One run of one agent's command-line program. */
export interface Program {
  readonly command: { args: string[]; env: Record<string, string>; input: string };
  readonly progress: Progress;
  /** Takes one event of its standard output. */
  onEvent(event: unknown): void;
  /** The field of an MCP request's `_meta` that gives the call's id as it is in `openCalls`, if one does. */
  readonly callIdField?: string;
  /** Completes `progress` at the end of a turn with what the stream leaves out. `meta` is that of the turn's call. */
  catchUp?(meta: Record<string, unknown> | undefined): Promise<void>;
}

export interface ProgramKind {
  start(launch: Launch): Program;
  /** Whether a branch from there would hold nothing that came later. `result` is the run's, of the call made there. */
  canBranch(bookmark: Bookmark, known: { setup: AgentSetup; result: string | undefined }): Promise<boolean>;
}

export type Cause = "allowance" | "login" | "lasting" | "passing";

/** The program has done its own retrying by now. */
export function failure(name: CliAgent, cause: Cause, said: string): Failure {
  const { title, logIn } = AGENT_PROGRAMS[name];
  const reason = {
    allowance: `${title} has used up its allowance. Resume the run once it has more. It said: ${said}`,
    login: `${title}'s login was refused. ${logIn} It said: ${said}`,
    lasting: `${title} failed. Mend its settings and resume the run, or fork it with another --model. It said: ${said}`,
    passing: `${title} failed: ${said}`,
  }[cause];
  return { type: cause === "passing" ? "retry" : "pause", reason };
}

export function strayTool(name: CliAgent, tool: string): Failure {
  const { title } = AGENT_PROGRAMS[name];
  return {
    type: "pause",
    reason:
      `${title} has a tool that is not Drover's (${tool}), so it was stopped. Your organisation's managed settings may ` +
      "add it, or a new version may no longer switch it off. Remove it, or install the tested version.",
  };
}
