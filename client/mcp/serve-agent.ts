import { serveStdio } from "@modelcontextprotocol/server/stdio";
import { UsageError } from "../../core/errors.ts";
import { MCP_CLIENT } from "../../core/model/agent.ts";
import type { ToolDefinition } from "../../core/model/message.ts";
import type { TaskDefinition } from "../../core/task/definition.ts";
import { toolsFor } from "../../store/tool-catalogue.ts";
import { resolveRun, type Run } from "../../store/trace/runs.ts";
import type { ClientContext } from "../context.ts";
import { prepareRun, type StartOptions, startRun } from "../runs/start.ts";
import { locateWorkspace } from "../tasks/location.ts";
import { agentServer, type AgentTools } from "./agent-server.ts";
import { DrivenRun } from "./driven-run.ts";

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
  // A pause waits for the running effect. If the client kills this process meanwhile, the workflow carries it out.
  await (await driven)?.detach();
}

interface Source {
  open(): Promise<Run>;
  prompt?: string;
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
