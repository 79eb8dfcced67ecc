import type { Agent } from "../../core/model/agent.ts";
import type { Message } from "../../core/model/message.ts";
import type { PricedUsage } from "../../core/task/limits.ts";
import { costOf } from "../../store/prices.ts";
import type { ModelTurn } from "../model/index.ts";
import type { StepContext } from "../step/context.ts";
import { StepFailure } from "../step/effect.ts";
import { reserveTurn } from "../step/model-call.ts";
import { clientTurn } from "./client-turn.ts";
import type { AgentProcesses } from "./sessions.ts";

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
