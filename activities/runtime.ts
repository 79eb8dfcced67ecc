import { homedir } from "node:os";
import { join } from "node:path";
import { LRUCache } from "lru-cache";
import { Connection } from "../store/connection.ts";
import { Notifications } from "../store/notifications.ts";
import { readOwnPorts } from "../store/settings/addresses.ts";
import { Credentials } from "../store/settings/credentials.ts";
import type { Settings } from "../store/settings/settings.ts";
import { readGrantCeiling } from "../store/settings/worker.ts";
import type { Store } from "../store/store.ts";
import { AgentProcesses } from "./agents/processes.ts";
import { changeEffect, verifyEffect } from "./effects/change.ts";
import { compactEffect } from "./effects/compact.ts";
import { compensateEffect } from "./effects/compensate.ts";
import { modelEffect } from "./effects/model.ts";
import { baselineEffect, setupEffect } from "./effects/preparation.ts";
import { callEffect } from "./effects/tool.ts";
import { FleetMember } from "./fleet/member.ts";
import { Slots } from "./fleet/slots.ts";
import type { Metrics } from "./fleet/telemetry.ts";
import type { StepHost } from "./step/context.ts";
import type { Effects } from "./step/effect.ts";
import { ToolProcesses } from "./tool-process/processes.ts";
import { openBackend } from "./workspace/backend.ts";
import { withRealPaths } from "./workspace/site.ts";
import { TempFolders } from "./workspace/temp-folders.ts";
import { Workspaces } from "./workspace/workspace.ts";

/** What a worker's activities share. */
export interface Runtime extends StepHost {
  member: FleetMember;
  slots: Slots;
  metrics: Metrics;
  agents: AgentProcesses;
  /** One handler for each kind of step that a worker takes. */
  effects: Effects;
}

export function createRuntime(
  parts: Pick<Runtime, "store" | "settings" | "workerSettings" | "log" | "metrics" | "temporal">,
): Runtime {
  const { store, settings, workerSettings, log } = parts;
  const ceiling = readGrantCeiling(settings);
  const member = new FleetMember(store, log, workerSettings, ceiling && withRealPaths(ceiling, homedir()));
  const temp = new TempFolders(join(settings.home, "work"), log);
  const backend = retriedUntilItWorks(() => openBackend({ store, settings, temp }));
  const agents = new AgentProcesses(temp);
  return {
    ...parts,
    member,
    slots: new Slots(workerSettings.concurrency, parts.metrics),
    credentials: new Credentials(settings.home),
    notifications: new Notifications(store.database.url),
    ceiling,
    workspaces: new Workspaces({ backend, temp, forbidden: () => ownServers(settings, store, member) }),
    agents,
    toolProcesses: new ToolProcesses(),
    effects: {
      setup: setupEffect,
      baseline: baselineEffect,
      change: changeEffect,
      model: modelEffect(agents),
      compact: compactEffect,
      tool: callEffect,
      verify: verifyEffect,
      compensate: compensateEffect,
    },
    positions: new LRUCache({ max: 10_000 }),
    attempts: new Map(),
  };
}

/** A machine with no sandbox still serves its old runs, and a compiler that is installed later needs no restart. */
function retriedUntilItWorks<Value>(start: () => Promise<Value>): () => Promise<Value> {
  let started = start();
  started.catch(() => {});
  return () => (started = started.catch(start));
}

/** No grant reaches these. */
function ownServers(
  { home, temporal }: Settings,
  { database }: Store,
  { localPorts }: FleetMember,
): { host: string; port: number }[] {
  const { host, port } = new Connection({ connectionString: database.url });
  const [, temporalHost, temporalPort] = /^\[?(.*?)\]?:(\d+)$/.exec(temporal?.address ?? "") ?? [];
  return [
    ...(host.startsWith("/") ? [] : [{ host, port }]),
    ...(temporalHost === undefined ? [] : [{ host: temporalHost, port: Number(temporalPort) }]),
    ...[...readOwnPorts(home), ...new Set(localPorts)].map((own) => ({ host: "127.0.0.1", port: own })),
  ];
}
