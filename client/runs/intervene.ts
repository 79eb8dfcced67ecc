import { randomUUID } from "node:crypto";
import type { Intervention } from "../../core/temporal/protocol.ts";
import { sendIntervention, type SendOptions } from "../../store/intervene.ts";
import type { ClientContext } from "../context.ts";

export async function intervene(
  context: ClientContext,
  runId: string,
  given: Intervention,
  options?: SendOptions,
): Promise<number | undefined> {
  const { store, notifications } = context;
  await context.requireWorker();
  using _ = context.monitor.watch();
  const requestId = randomUUID();
  // It may have arrived before a server went away. Only sending it again under the same id tells.
  return await context.persist(async () => {
    const sender = { store, notifications, temporal: await context.temporal() };
    return sendIntervention(sender, { runId, given }, { requestId, ...options });
  }, options?.signal);
}
