import { once } from "node:events";
import { createServer } from "node:http";
import { setTimeout } from "node:timers/promises";
import { errorMessage, UsageError } from "../../core/errors.ts";
import type { ListenAddress } from "../../store/settings/worker.ts";
import type { StepHost } from "../step/context.ts";
import type { FleetMember } from "./member.ts";

type Parts = Pick<StepHost, "store" | "temporal" | "workspaces"> & { member: FleetMember };

const ANSWER_MS = 5000;

/** `GET /health` is 200 while the worker can take a step, and 503 otherwise. It says nothing but that. */
export async function serveHealth(runtime: Parts, { host, port }: ListenAddress): Promise<void> {
  const server = createServer((request, response) => {
    if (request.url !== "/health") return void response.writeHead(404).end();
    void healthOf(runtime).then((health) =>
      response.writeHead(health.ok ? 200 : 503, { "content-type": "application/json" }).end(JSON.stringify(health)),
    );
  });
  await once(server.listen(port, host), "listening").catch((cause: unknown) => {
    throw new UsageError(
      `Cannot serve health checks (${errorMessage(cause)}). Give each worker its own DROVER_HEALTH_ADDRESS.`,
      { cause },
    );
  });
}

async function healthOf({ store, temporal, workspaces, member }: Parts) {
  const { connection, workflowService, options } = temporal;
  const describe = () => workflowService.describeNamespace({ namespace: options.namespace });
  const [postgres, reachesTemporal, sandbox] = await Promise.all([
    succeeds(store.database.run("select")),
    succeeds(connection.withDeadline(Date.now() + ANSWER_MS, describe)),
    succeeds(workspaces.confinement()),
  ]);
  const draining = member.draining.aborted;
  const ok = postgres && reachesTemporal && sandbox && !draining;
  return { ok, postgres, temporal: reachesTemporal, sandbox, draining };
}

function succeeds(check: Promise<unknown>): Promise<boolean> {
  return Promise.race([check.then(() => true), setTimeout(ANSWER_MS, false)]).catch(() => false);
}
