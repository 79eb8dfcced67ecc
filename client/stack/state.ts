import { createHash } from "node:crypto";
import { readFileSync } from "node:fs";
import { z } from "zod";
import { UsageError, errorCode } from "../../core/errors.ts";
import { BACKEND_NAMES, type Settings, type TemporalTarget } from "../../store/settings.ts";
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
  /** What the settings named when the supervisor started; see `fingerprints`. */
  settings: z.record(z.string(), z.string()),
  sandbox: z
    .object({ workspaceBackend: z.enum(BACKEND_NAMES).optional(), landlockAbi: z.number().optional() })
    .optional(),
  parts: z.object({ postgres: part.optional(), temporal: part.optional(), worker: part.optional() }),
  postgres: z.object({ url: z.string(), backendTitle: z.string(), socketDirectory: z.string() }).optional(),
  temporal: z.object({ address: z.string(), ui: z.string(), cli: z.string() }).optional(),
  workerBuildId: z.string().optional(),
  /** Why a part last failed to start. */
  failure: z.object({ atMs: z.number(), message: z.string() }).optional(),
});

/** What the supervisor publishes. It outlives crashes and reboots, so every process in it may be gone. No secrets. */
export type State = z.infer<typeof stateSchema>;
export type PartName = keyof State["parts"];

export function readState(home: string): State | undefined {
  const state = readJson(layout(home).state, stateSchema);
  return state?.homeId === directoryId(home) ? state : undefined;
}

/** Undefined for a file that is missing, or that a power cut has damaged. */
export function readJson<T>(path: string, schema: z.ZodType<T>): T | undefined {
  let text: string;
  try {
    text = readFileSync(path, "utf8");
  } catch (error) {
    if (["ENOENT", "ENOTDIR", "EACCES"].includes(errorCode(error) ?? "")) return undefined;
    throw error;
  }
  try {
    return schema.parse(JSON.parse(text));
  } catch {
    return undefined;
  }
}

export function isSupervised(state: State): boolean {
  return !state.stopping && isAlive(state.supervisor);
}

/** The parts that should be up and are not. */
export function missingParts(state: State): PartName[] {
  const names = ["postgres", "temporal", "worker"] as const;
  return names.filter((name) => {
    const found = state.parts[name];
    return (name === "worker" || state[name]) && !(found?.ready && isAlive(found));
  });
}

/** Where to connect: the settings' servers, or else the local ones. */
export function stackOf(settings: Settings, state: State): Stack {
  const databaseUrl = settings.databaseUrl ?? state.postgres?.url;
  const temporal = settings.temporal ?? (state.temporal && { address: state.temporal.address, namespace: "default" });
  if (!databaseUrl || !temporal) throw new Error("The stack has no address for a server that it should be running");
  return { databaseUrl, temporal, temporalUi: state.temporal?.ui };
}

/** Hashes, by variable name, of the settings that a running worker is bound to. Empty where the default holds. */
export function fingerprints(settings: Settings): Record<string, string> {
  const { home, blobDirectory, bucket, databaseUrl, temporal } = settings;
  const hash = (value: unknown) => (value ? createHash("sha256").update(JSON.stringify(value)).digest("hex") : "");
  return {
    DROVER_DATABASE_URL: hash(databaseUrl),
    DROVER_BLOBS: hash(bucket ? [bucket.name, bucket.prefix] : blobDirectory !== `${home}/blobs` && blobDirectory),
    "AWS_*": hash(bucket?.variables),
    DROVER_TASK_QUEUE: hash(settings.taskQueue),
    DROVER_WORKSPACE_BACKEND: hash(settings.workspaceBackend),
    DROVER_LANDLOCK_ABI: hash(settings.landlockAbi),
    DROVER_GRANT_CEILING: hash(settings.grantCeilingFile && contentOf(settings.grantCeilingFile)),
    TEMPORAL_ADDRESS: hash(temporal?.address),
    TEMPORAL_NAMESPACE: hash(temporal?.namespace),
    TEMPORAL_API_KEY: hash(temporal?.apiKey),
    "TEMPORAL_TLS*": hash(temporal?.tls),
  };
}

/** The worker reads the file once, so an edit is a change of settings too. */
function contentOf(path: string): string[] {
  try {
    return [readFileSync(path, "utf8")];
  } catch {
    return [];
  }
}

/** A command that wrote runs where the worker does not look would wait for ever. */
export function checkSameSettings(settings: Settings, state: State): void {
  const changed = Object.entries(fingerprints(settings)).find(([name, hash]) => (state.settings[name] ?? "") !== hash);
  if (!changed) return;
  const [name, hash] = changed;
  const before = !state.settings[name] ? `without ${name}` : hash ? `with another ${name}` : `with ${name} set`;
  throw new UsageError(
    `The stack in ${settings.home} was started ${before}. Run \`drover down\` to restart it with the present ` +
      "settings, or set DROVER_HOME to another directory to run a second stack.",
  );
}
