import { Server, type ServerContext, type Tool } from "@modelcontextprotocol/server";
import { DroverError } from "../../core/errors.ts";
import type { ToolDefinition } from "../../core/model/message.ts";
import { withPatternsAsText } from "../../core/model/portable-schema.ts";
import { clip } from "../../core/text.ts";
import type { CallControls, CallResult } from "./driven-run.ts";

export interface AgentTools {
  /** The owner's own words, if the task has any. */
  prompt: string | undefined;
  /** Where commands start, if that is not the root. */
  folder?: string;
  list(): Promise<ToolDefinition[]>;
  call(name: string, args: unknown, controls: CallControls): Promise<CallResult>;
}

const INSTRUCTIONS = `These tools work on a private, sandboxed copy of the project. Use them for all reading, editing and \
commands, in place of your own. What you say is not evidence: a verifier runs checks on the final files.

1. Look first. Until you commit a plan, changes to files are thrown away.
2. Call commit_plan. At least one check must fail on the original files and pass on yours.
3. Do the work. Never weaken, skip or special-case a test.
4. Call prove.
5. Call finish. The work counts only once that passes. If it cannot be done, call give_up.

A question needs no plan: look, then call finish with the answer.`;

const NEEDS_PLAN = "Changes are kept only after commit_plan.";

/** Many clients never show a server's instructions to their model, so the tools teach the protocol too. */
const TOOL_HINTS: Record<string, string> = {
  bash:
    "Works on a private copy of the project. The order of work is: look, commit_plan, change files, prove, finish. " +
    NEEDS_PLAN,
  write_file: NEEDS_PLAN,
  edit_file: NEEDS_PLAN,
  commit_plan: "Call this first, before any change.",
  prove: "Call this after the work, and before finish.",
  finish: "Always end with this or give_up: until then nothing is verified.",
};

const PROGRESS_INTERVAL_MS = 5000;

/** Offers a run's tools. None of them answers a hold, so an agent cannot approve its own intents. */
export function agentServer(tools: AgentTools, version: string): Server {
  const { folder, prompt } = tools;
  const where =
    folder && `The copy is of the whole repository. Commands and relative paths start in its folder ${folder}.`;
  const instructions = [INSTRUCTIONS, where, prompt && `The task: ${clip(prompt, 8000)}`].filter(Boolean).join("\n\n");
  const server = new Server({ name: "drover", version }, { capabilities: { tools: {} }, instructions });
  server.setRequestHandler("tools/list", async () => ({ tools: (await tools.list()).map(described) }));
  server.setRequestHandler("tools/call", async ({ params }, context) => {
    const controls = { signal: context.mcpReq.signal, onWaiting: progressReporter(context) };
    const { texts, isError } = await tools
      .call(params.name, params.arguments ?? {}, controls)
      .catch((error: unknown) =>
        error instanceof DroverError ? { texts: [error.message], isError: true } : Promise.reject(error),
      );
    return { content: texts.map((text) => ({ type: "text", text })), isError };
  });
  return server;
}

function described({ name, description, parameters }: ToolDefinition): Tool {
  const hint = Object.hasOwn(TOOL_HINTS, name) ? `${TOOL_HINTS[name]} ` : "";
  return {
    name,
    description: hint + description,
    inputSchema: { ...withPatternsAsText(parameters), type: "object" },
  };
}

/** Progress tells the user of a hold, and keeps most clients from timing the call out. */
function progressReporter({ mcpReq }: ServerContext): CallControls["onWaiting"] {
  const progressToken = mcpReq._meta?.progressToken;
  let last = { message: "", atMs: 0, progress: 0 };
  return (message) => {
    if (progressToken === undefined) return;
    if (message === last.message && Date.now() - last.atMs < PROGRESS_INTERVAL_MS) return;
    last = { message, atMs: Date.now(), progress: last.progress + 1 };
    const params = { progressToken, progress: last.progress, message };
    mcpReq.notify({ method: "notifications/progress", params }).catch(() => {});
  };
}
