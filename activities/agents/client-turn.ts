import { MCP_CLIENT } from "../../core/model/agent.ts";
import { NO_TOKENS } from "../../core/model/message.ts";
import type { EffectRequest } from "../../core/temporal/protocol.ts";
import { dropOffer, offeredCall } from "../../store/trace/offers.ts";
import type { Position } from "../../store/trace/steps.ts";
import type { ModelTurn } from "../model/index.ts";
import type { StepContext, StepHost } from "../step/context.ts";
import { StepFailure } from "../step/effect.ts";
import { positionOf } from "../step/heads.ts";

/** The run's head, if the turn after it is an MCP client's and that has not called yet. No effect begins until it has. */
export async function awaitsClient(host: StepHost, { runId, seq }: EffectRequest): Promise<Position | undefined> {
  const position = await positionOf(host, runId, seq);
  if (position.run.spec.model !== MCP_CLIENT || (await offeredCall(host.store.database, position))) return undefined;
  return positionOf(host, runId);
}

export async function clientTurn({ store, position, draft }: StepContext): Promise<ModelTurn> {
  const call = await offeredCall(store.database, position);
  if (call === undefined) throw new StepFailure("retry", "The MCP client's call has lapsed.");
  draft.alongside((queries) => dropOffer(queries, position));
  const message = { role: "assistant" as const, model: MCP_CLIENT, parts: [call] };
  return { type: "turn", message, usage: NO_TOKENS, stop: "tool_calls" };
}
