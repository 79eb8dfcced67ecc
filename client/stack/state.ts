import { z } from "zod";
import { BACKEND_NAMES, type Settings, type TemporalTarget } from "../../store/settings/settings.ts";
import { readJson } from "../files.ts";
import { directoryId, layout } from "./home.ts";
import { isAlive } from "./processes.ts";

export interface Stack {
  databaseUrl: string;
  temporal: TemporalTarget;
  /** The base URL of Temporal's UI, when Temporal is local. */
  temporalUi?: string;
}

const processId = z.object({ pid: z.int().positive(), birth: z.string() });
const part = processId.extend({ ready: z.boolean() });

const stateSchema = z.object({
  homeId: z.string(),
  supervisor: processId,
  stopping: z.boolean(),
  /** Absent under a supervisor of 0.1.0, whose servers are open to every user. */
  isPrivate: z.boolean().optional(),
  /** What the settings named when the supervisor started; see `fingerprints`. */
  settings: z.record(z.string(), z.string()),
  sandbox: z
    .object({ workspaceBackend: z.enum(BACKEND_NAMES).optional(), landlockAbi: z.number().optional() })
    .optional(),
  parts: z.object({ postgres: part.optional(), temporal: part.optional(), worker: part.optional() }),
  postgres: z.object({ url: z.string(), backendTitle: z.string(), socketDirectory: z.string() }).optional(),
  temporal: z.object({ address: z.string(), ui: z.string(), cli: z.string() }).optional(),
  /** Only commands that read have used this stack so far. */
  withoutWorker: z.boolean().optional(),
  workerBuildId: z.string().optional(),
  /** Why a part last failed to start. */
  failure: z.object({ atMs: z.number(), message: z.string() }).optional(),
});

/** What the supervisor publishes. It outlives crashes and reboots, so every process in it may be gone. No secrets. */
export type StackState = z.infer<typeof stateSchema>;
export type PartName = keyof StackState["parts"];

export function readState(home: string): StackState | undefined {
  const state = readJson(layout(home).state, stateSchema);
  return state?.homeId === directoryId(home) ? state : undefined;
}

export function isSupervised(state: StackState): boolean {
  return !state.stopping && isAlive(state.supervisor);
}

/** The parts that should be up and are not. */
export function missingParts(state: StackState): PartName[] {
  const names = ["postgres", "temporal", "worker"] as const;
  return names.filter((name) => {
    const found = state.parts[name];
    return (name === "worker" ? !state.withoutWorker : state[name]) && !(found?.ready && isAlive(found));
  });
}

/** Whether the servers are up and, if one is needed, a worker of this build. */
export function isReady(state: StackState, needs: { needsWorker: boolean; buildId: string }): boolean {
  const missing = missingParts(state);
  if (!needs.needsWorker) return missing.every((name) => name === "worker");
  return missing.length === 0 && !state.withoutWorker && state.workerBuildId === needs.buildId;
}

/** Where to connect: the settings' servers, or else the local ones. */
export function stackOf(settings: Settings, state: StackState): Stack {
  const databaseUrl = settings.databaseUrl ?? state.postgres?.url;
  const temporal = settings.temporal ?? (state.temporal && { address: state.temporal.address, namespace: "default" });
  if (!databaseUrl || !temporal) throw new Error("The stack has no address for a server that it should be running");
  return { databaseUrl, temporal, temporalUi: state.temporal?.ui };
}
