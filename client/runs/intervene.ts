import { randomUUID } from "node:crypto";
import type { Intervention } from "../../core/temporal/protocol.ts";
import { sendIntervention, type SendOptions } from "../../store/intervene.ts";
import { type ClientContext, retryOnOutage } from "../context.ts";

export async function intervene(
  context: ClientContext,
  runId: string,
  given: Intervention,
  options?: SendOptions,
): Promise<number | undefined> {
  const { store, notifications } = context;
  const sender = { store, notifications, temporal: await context.temporal() };
  const requestId = randomUUID();
  return retryOnOutage(() => sendIntervention(sender, { runId, given }, { requestId, ...options }));
}
