import { cancellationSignal, heartbeat } from "@temporalio/activity";
import { type Drover, RefusedError } from "drover";
import type { Ticket } from "./workflows.ts";

export function createActivities(drover: Drover) {
  return {
    startAgent: (id: string, { number, prompt, workspace }: Ticket) =>
      heartbeating(async () => {
        await drover.start({ prompt, checks: ["npm test"] }, { id, workspace, labels: { ticket: number } });
      }),

    awaitAgent: (id: string) =>
      heartbeating(async () => {
        const run = await drover.get(id);
        return (await run.result({ until: "ended", signal: cancellationSignal() })).status;
      }),

    cancelAgent: (id: string) =>
      heartbeating(async () => {
        const run = await drover.get(id);
        // A run that has ended already refuses.
        await run.cancel().catch((error) => (error instanceof RefusedError ? undefined : Promise.reject(error)));
      }),
  };
}

async function heartbeating<Result>(work: () => Promise<Result>): Promise<Result> {
  const timer = setInterval(() => heartbeat(), 1000);
  return work().finally(() => clearInterval(timer));
}
