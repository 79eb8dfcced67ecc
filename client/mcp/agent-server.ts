import { Server, type ServerContext, type Tool } from "@modelcontextprotocol/server";
import { serveStdio } from "@modelcontextprotocol/server/stdio";
import { UsageError } from "../../core/errors.ts";
import { MCP_CLIENT } from "../../core/model/agent.ts";
import type { ToolDefinition } from "../../core/model/message.ts";
import { withPatternsAsText } from "../../core/model/portable-schema.ts";
import type { TaskDefinition } from "../../core/task/definition.ts";
import { clip } from "../../core/text.ts";
import { builtInTools, toolsFor } from "../../store/tool-catalogue.ts";
import { resolveRun, type Run } from "../../store/trace/runs.ts";
import type { ClientContext } from "../context.ts";
import { explain } from "../errors.ts";
import { prepareRun, type StartOptions, startRun } from "../runs/start.ts";
import { locateWorkspace } from "../tasks/location.ts";
import { type CallControls, type CallResult, DrivenRun } from "./driven-run.ts";

export interface AgentTools {
  /** The owner's own words, if the task has any. */
  prompt: string | undefined;
  /** The task's role for the agent. */
  system?: string;
  /** Where commands start, if that is not the root. */
  folder?: string;
  list(): Promise<ToolDefinition[]>;
  call(name: string, args: unknown, controls: CallControls): Promise<CallResult>;
}

const INSTRUCTIONS = `These tools work on a private, sandboxed copy of the project. Use them for all reading, editing and \
commands, in place of your own. What you say is not evidence: a verifier runs checks on the final files.

1. Look first. Until you commit a plan, changes to files are thrown away.
2. Call commit_plan. The project's test command is a good check.
3. Do the work. For a fix or a feature, add a test that fails on the old code. Never weaken, skip or special-case a test.
4. Call finish, which runs the checks. The work counts only once that passes. If it cannot be done, call give_up.

A question needs no plan: look, then call finish with the answer.`;

const NEEDS_PLAN = "Changes are kept only after commit_plan.";

/** Many clients never show a server's instructions to their model, so the tools teach the protocol too. */
const TOOL_HINTS: Record<string, string> = {
  bash:
    "Works on a private copy of the project. The order of work is: look, commit_plan, change files, finish. " +
    NEEDS_PLAN,
  commit_plan: "Call this first, before any change.",
  finish: "Always end with this or give_up: until then nothing is verified.",
};

const PROGRESS_INTERVAL_MS = 5000;

/** Offers a run's tools. None of them answers a hold, so an agent cannot approve its own intents. */
export function agentServer(tools: AgentTools, version: string): Server {
  const { folder, prompt, system } = tools;
  const where =
    folder && `The copy is of the whole repository. Commands and relative paths start in its folder ${folder}.`;
  const instructions = [system, INSTRUCTIONS, where, prompt && `The task: ${clip(prompt, 8000)}`]
    .filter(Boolean)
    .join("\n\n");
  const server = new Server({ name: "drover", version }, { capabilities: { tools: {} }, instructions });
  server.setRequestHandler("tools/list", async () => ({ tools: (await tools.list()).map(described) }));
  server.setRequestHandler("tools/call", async ({ params }, context) => {
    const controls = { signal: context.mcpReq.signal, onWaiting: progressReporter(context) };
    const {
      texts,
      images = [],
      isError,
    } = await tools
      .call(params.name, params.arguments ?? {}, controls)
      .catch((error: unknown): CallResult => ({ texts: [explain(error)], isError: true }));
    return { content: [...texts.map((text) => ({ type: "text" as const, text })), ...images], isError };
  });
  return server;
}

function described({ name, description, parameters }: ToolDefinition): Tool {
  const needsPlan = builtInTools().some((tool) => tool.name === name && tool.needsPlan);
  const hint = Object.hasOwn(TOOL_HINTS, name) ? `${TOOL_HINTS[name]} ` : needsPlan ? `${NEEDS_PLAN} ` : "";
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

/** The prompt of a task that has none: the client's own user says what to do. */
export const OPEN_PROMPT = "Do what your user asks.";

export interface AgentService {
  /** A run to take up, or the task of a new one. */
  subject: { run: string } | ({ task: TaskDefinition } & StartOptions);
  version: string;
  onRun: (id: string) => void;
}

/** Serves one run's tools on standard input and output, until the client leaves. */
export async function serveAgent(context: ClientContext, { subject, version, onRun }: AgentService): Promise<void> {
  const source = "run" in subject ? await oldRun(context, subject.run) : await newRun(context, subject);
  let driven: Promise<DrivenRun> | undefined;
  const open = () =>
    (driven ??= source.open().then(
      (run) => (onRun(run.id), new DrivenRun(context, run)),
      (error: unknown) => ((driven = undefined), Promise.reject(error)),
    ));
  const tools: AgentTools = {
    prompt: source.prompt,
    system: source.system,
    folder: source.folder,
    list: async () => source.tools ?? (await open()).tools(),
    call: async (...call) => (await open()).call(...call),
  };

  const server = serveStdio(() => agentServer(tools, version));
  await new Promise((resolve) => {
    process.stdin.once("end", resolve).once("close", resolve);
    for (const signal of ["SIGINT", "SIGTERM", "SIGHUP"]) process.once(signal, resolve);
  });
  await server.close();
  // A run that could not be started was reported to the client.
  await (await driven?.catch(() => undefined))?.detach();
}

interface Source {
  open(): Promise<Run>;
  prompt?: string;
  system?: string;
  folder?: string;
  /** Where they are known without a run. */
  tools?: ToolDefinition[];
}

/**
 * Clients start their servers in every session, used or not. So the task is checked at once, but the files are taken
 * in only when they are first needed.
 */
async function newRun(context: ClientContext, { task: given, ...options }: { task: TaskDefinition } & StartOptions) {
  const isOpen = given.prompt === OPEN_PROMPT;
  const name = given.name ?? (isOpen ? "MCP session" : undefined);
  const definition = { ...given, name, model: MCP_CLIENT, modelOptions: undefined };
  const location = await locateWorkspace(options.workspace);
  const { task } = await prepareRun(context, definition, { input: options.input, location });
  if (task.program?.hasRun)
    throw new UsageError("This task is written as code, so it has no agent for a client to be. Use `drover run`.");
  return {
    open: () => startRun(context, definition, options),
    prompt: isOpen ? undefined : task.prompt,
    system: task.system,
    folder: location.folder,
    tools: (task.state ?? task.program ?? task.mcp) ? undefined : toolsFor(task),
  } satisfies Source;
}

async function oldRun({ store }: ClientContext, name: string): Promise<Source> {
  const run = await resolveRun(store, name);
  if (run.spec.model === MCP_CLIENT) return { open: () => Promise.resolve(run), folder: run.spec.site.folder };
  throw new UsageError(
    `Run ${run.id} takes its turns from ${run.spec.model}. To take it over, make a branch for a client: ` +
      `drover fork ${run.id} --model ${MCP_CLIENT}`,
  );
}
