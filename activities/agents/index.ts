import type { Agent } from "../../core/model/agent.ts";
import type { Message } from "../../core/model/message.ts";
import type { PricedUsage } from "../../core/task/limits.ts";
import { costOf } from "../../store/prices.ts";
import type { ModelTurn } from "../model/index.ts";
import type { Attempt } from "../step/context.ts";
import { Setback } from "../step/effect.ts";
import { reserveTurn } from "../step/model-call.ts";
import { clientTurn } from "./client-turn.ts";

/** An outside agent's next turn. Its calls then go through the gate and the sandbox like any model's. */
export async function agentTurn(
  attempt: Attempt,
  agent: Agent,
  messages: Message[],
): Promise<ModelTurn & { usage: PricedUsage }> {
  const { model, modelOptions: options } = attempt.position.run.spec;
  const priced = { model, options, baseUrl: undefined };
  if (agent.name !== "mcp") await reserveTurn(attempt, priced, messages);
  // Loaded on first use, to keep a worker's start short.
  const turn = await (agent.name === "mcp"
    ? clientTurn(attempt)
    : (await import("./cli-turn.ts")).cliTurn({ attempt, agent, messages }));
  const usage = { ...turn.usage, cost: await costOf(turn.usage, priced) };
  attempt.spend({ ...usage, turns: 1 });
  if (turn.type !== "turn") throw new Setback(turn.type, turn.reason);
  return { ...turn, usage };
}
