import { type Agent, MCP_CLIENT } from "../../core/model/agent.ts";
import { type Message, NO_TOKENS } from "../../core/model/message.ts";
import type { PricedUsage } from "../../core/task/limits.ts";
import type { EffectRequest } from "../../core/temporal/protocol.ts";
import { costOf } from "../../store/prices.ts";
import { dropOffer, offeredCall } from "../../store/trace/intents.ts";
import type { Position } from "../../store/trace/steps.ts";
import type { ModelTurn } from "../model/request.ts";
import type { StepContext, StepHost } from "../step/context.ts";
import { StepFailure } from "../step/effect.ts";
import { positionOf } from "../step/heads.ts";
import { reserveTurn } from "../step/model-call.ts";
import type { AgentProcesses } from "./processes.ts";

/** An outside agent's next turn. Its calls then go through the gate and the sandbox like any model's. */
export async function agentTurn(
  context: StepContext,
  { agent, messages, processes }: { agent: Agent; messages: Message[]; processes: AgentProcesses },
): Promise<ModelTurn & { usage: PricedUsage }> {
  const { model, modelOptions: options } = context.position.run.spec;
  const priced = { model, options, baseUrl: undefined };
  if (agent.name !== "mcp") await reserveTurn(context, priced, messages);
  // Loaded on first use, to keep a worker's start short.
  const turn = await (agent.name === "mcp"
    ? clientTurn(context)
    : (await import("./cli-turn.ts")).cliTurn({ context, agent, messages, processes }));
  const usage = { ...turn.usage, cost: await costOf(turn.usage, priced) };
  context.spend({ ...usage, turns: 1 });
  if (turn.type !== "turn") throw new StepFailure(turn.type, turn.reason);
  return { ...turn, usage };
}

/** The run's head, if the turn after it is an MCP client's and that has not called yet. No effect begins until it has. */
export async function awaitsClient(host: StepHost, { runId, seq }: EffectRequest): Promise<Position | undefined> {
  const position = await positionOf(host, runId, seq);
  if (position.run.spec.model !== MCP_CLIENT || (await offeredCall(host.store.database, position))) return undefined;
  return positionOf(host, runId);
}

async function clientTurn({ store, position, draft }: StepContext): Promise<ModelTurn> {
  const call = await offeredCall(store.database, position);
  if (call === undefined) throw new StepFailure("retry", "The MCP client's call has lapsed.");
  draft.inTransaction((queries) => dropOffer(queries, position));
  const message = { role: "assistant" as const, model: MCP_CLIENT, parts: [call] };
  return { type: "turn", message, usage: NO_TOKENS, stop: "tool_calls" };
}
