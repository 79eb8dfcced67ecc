import { mkdir, writeFile } from "node:fs/promises";
import { join } from "node:path";
import { type CliAgent, recap, RECAP_LEGEND } from "../../core/model/agent.ts";
import { type AssistantMessage, type Bookmark, type Message, toolCalls } from "../../core/model/message.ts";
import { fundsOf } from "../../core/run/budget.ts";
import { sensitiveFields } from "../../core/shared-state.ts";
import { AGENT_PROGRAMS, requireAgent } from "../../store/agents/check.ts";
import type { AgentSetup } from "../../store/agents/setup.ts";
import { imageBlocks } from "../../store/image-blocks.ts";
import { newCallId } from "../../store/trace/intents.ts";
import type { ModelTurn } from "../model/request.ts";
import { StateSession } from "../shared-state/session.ts";
import type { StepContext } from "../step/context.ts";
import { StepFailure } from "../step/effect.ts";
import { siteOf } from "../workspace/site.ts";
import { claude } from "./claude.ts";
import { codex } from "./codex.ts";
import { AgentProcess, type FailedTurn } from "./process.ts";
import type { AgentProcesses } from "./processes.ts";
import { TOOL_SERVER } from "./program.ts";
import { serveTools } from "./tool-server.ts";

const PROGRAMS = { claude, codex };

const OWN_TOOLS_OFF =
  `# Your tools\nThe tools named above are those of the MCP server "${TOOL_SERVER}". Call them directly. They are your ` +
  "only way to the project: any other tool that you are shown is switched off.";

const UNCOUNTED =
  "Codex tells of its tokens only in its own history, which a run with sensitive state does not keep, so a limit on " +
  "tokens or cost would not hold. Limit steps or duration instead, or use another agent or a model.";

interface Request {
  context: StepContext;
  processes: AgentProcesses;
  agent: { name: CliAgent; model?: string };
  /** The transcript, and then this turn's notices. */
  messages: Message[];
}

/**
 * The next turn of Claude Code or Codex. Its last call is still open, and is now answered with the committed result.
 * If that process is gone or has gone further, or the owner has something to say, a new one takes over.
 */
export async function cliTurn(request: Request): Promise<ModelTurn | FailedTurn> {
  const { position, signal } = request.context;
  const { id: runId, spec } = position.run;
  const running = (await answered(request)) ?? (await takeOver(request));
  try {
    const turn = await running.nextTurn(signal);
    if (turn.type !== "turn") {
      running.stop();
      return turn;
    }
    const { call, parts, usage, bookmark } = turn;
    if (call) {
      const id = newCallId();
      parts.push({ type: "tool_call", id, name: call.name, arguments: JSON.stringify(call.args) });
      request.processes.keep(runId, running, id);
    }
    const message: AssistantMessage = { role: "assistant", model: spec.model, parts, bookmark };
    return { type: "turn", message, usage, stop: call ? "tool_calls" : "end" };
  } catch (error) {
    running.stop();
    throw error;
  }
}

/** A model rightly distrusts orders in a tool's result, so only notices ride along with one. */
async function answered({ context, messages, processes }: Request): Promise<AgentProcess | undefined> {
  const { notices } = context.draft.state;
  const last = messages.at(-1 - notices.length);
  const result = last?.role === "tool" ? last : undefined;
  const images = await imageBlocks(context.store.blobs, result?.images);
  const running = processes.take(context.position.run.id, result?.callId);
  if (result) running?.answer({ texts: [result.text, ...notices], images, isError: result.isError });
  return running;
}

/** Branches the program's own conversation if it can be cut at the last turn, and else starts one from the trace. */
async function takeOver(request: Request): Promise<AgentProcess> {
  const { context, agent, messages } = request;
  const { title } = AGENT_PROGRAMS[agent.name];
  // A run that another run's code started may have no variables of its owner's.
  const { path: PATH, home: HOME } = siteOf(context.position.run.spec).host;
  const setup = await requireAgent(agent.name, { PATH, HOME, ...(await context.secrets.all()) });
  const turn = messages.findLastIndex(({ role }) => role === "assistant");
  const last = messages[turn];
  if (last?.role !== "assistant") return launch(request, { setup, prompt: recap(messages) });

  const from = last.model.split("/")[0] === `agent:${agent.name}` ? last.bookmark : undefined;
  const branch = from && (await branchOff(request, { setup, from, prompt: sequel(last, messages.slice(turn + 1)) }));
  context.notes.push(
    branch
      ? `${title} goes on from its own conversation.`
      : `${title} has no conversation that it can cut here, so it starts a new one from the recorded trace.`,
  );
  const opening = `You are in the middle of a task. This is the record of it so far. ${RECAP_LEGEND}`;
  return branch ?? launch(request, { setup, prompt: `${opening}\n\n${recap(messages)}\n\nGo on from there.` });
}

/** What a conversation that was cut at `turn` lacks. */
function sequel(turn: AssistantMessage, later: Message[]): string {
  const calls = toolCalls(turn);
  if (calls.length === 0) return recap(later);
  return [
    "Your session was restarted while a call was open, so disregard any word that it was aborted or has no result. Here is that " +
      `call, and what really came of it. Any later call of yours was not run. ${RECAP_LEGEND}`,
    recap([{ ...turn, parts: calls }, ...later]),
    "Go on from there.",
  ].join("\n\n");
}

interface Start {
  setup: AgentSetup;
  prompt: string;
  from?: Bookmark;
}

async function branchOff(request: Request, start: Required<Start>): Promise<AgentProcess | undefined> {
  const result = request.messages.findLast((message) => message.role === "tool")?.text;
  const canBranch = () => PROGRAMS[request.agent.name].canBranch(start.from, { setup: start.setup, result });
  if (!(await canBranch())) return undefined;
  const running = await launch(request, start);
  let isSound = false;
  try {
    // Asked again, since the conversation's own run may have gone on meanwhile.
    isSound = (await running.opened(request.context.signal)) && (await canBranch());
    return isSound ? running : undefined;
  } finally {
    if (!isSound) running.stop();
  }
}

async function launch({ context, processes, agent, messages: [system] }: Request, { setup, prompt, from }: Start) {
  if (system?.role !== "system") throw new Error("The transcript has lost its system message.");
  const { settings } = context.worker;
  // One folder for all runs, since Claude Code files its conversations by folder.
  const cwd = join(settings.home, "agent");
  await mkdir(cwd, { recursive: true, mode: 0o700 });
  const keepsHistory = !(await mayMeetSensitiveState(context));
  if (!keepsHistory && agent.name === "codex" && fundsOf(context.position.state).length > 0)
    throw new StepFailure("fail", UNCOUNTED);
  const folder = processes.temp.make();
  const instructionsFile = join(folder, "instructions.md");
  await writeFile(instructionsFile, `${system.text}\n\n${OWN_TOOLS_OFF}`);

  const server = await serveTools(system.tools, (call) => running.receive(call));
  const { name, model } = agent;
  const program = PROGRAMS[name].start({
    ...setup,
    model,
    instructionsFile,
    folder,
    toolsUrl: server.url,
    prompt,
    from,
    keepsHistory,
  });
  const onStop = () => processes.temp.discard(folder);
  const running: AgentProcess = new AgentProcess({ name, program, server, cwd, env: setup.env, onStop });
  return running;
}

/** Erasing such state could not reach a copy in the program's own history. */
async function mayMeetSensitiveState(context: StepContext): Promise<boolean> {
  const snapshot = await (await StateSession.of(context))?.snapshot();
  return (
    context.draft.privacy.keyId !== undefined ||
    (snapshot !== undefined && sensitiveFields(snapshot.definition).length > 0)
  );
}
