import { z } from "zod";
import { RefusedError } from "../errors.ts";
import type { Verdict } from "../gate/verdict.ts";
import { Hash, type Json } from "../json.ts";
import { ModelOptions, parseModel } from "../model/model.ts";
import { Host, ProjectEnvironment } from "../sandbox/environment.ts";
import type { Needs } from "../sandbox/obstacles.ts";
import type { Usage } from "../task/limits.ts";
import { shortId } from "../text.ts";
import type { Spent } from "./budget.ts";
import type { Hold } from "./hold.ts";
import type { RunStatus } from "./state.ts";
import type { Confinement } from "./step.ts";
import type { ToolIntent } from "./tool-call.ts";

/** Where a run's files appear in its sandbox, and whose toolchains it may use. */
export const Site = z.object({
  workspacePath: z.string(),
  /** Tells the user's folder from any other, after it has been renamed too. */
  workspaceId: z.string().optional(),
  /** Where commands start, relative to the workspace. Absent for its root. */
  folder: z.string().optional(),
  gitPath: z.string().optional(),
  host: Host,
  environment: ProjectEnvironment.optional(),
  /** What the project takes packages from outside the workspace. Each needs a grant. */
  linked: z.array(z.string()).optional(),
});
export type Site = z.infer<typeof Site>;

/** The absolute path at which commands start. */
export function startPath({ workspacePath, folder }: Pick<Site, "workspacePath" | "folder">): string {
  return folder === undefined ? workspacePath : `${workspacePath}/${folder}`;
}

/** What a run is to its parent. Only a fork shares its parent's steps. */
const Relation = z.enum(["fork", "sub-task", "hand-off", "merge", "meta-agent"]);
type Relation = z.infer<typeof Relation>;

/** The commit that `drover check` compares with, and the name by which it was found. */
const Base = z.object({ ref: z.string(), commit: z.string() });
export type Base = z.infer<typeof Base>;

/** The `model` of a run of `drover check`. */
export const NO_MODEL = "none";

/** For what only makes sense with an agent. `cure` says what to do instead. */
export function requireAgent({ id, spec }: { id: string; spec: RunSpec }, cure: string): void {
  if (spec.base) throw new RefusedError(`Run ${shortId(id)} is a check of your own changes, and has no agent. ${cure}`);
}

/** What never changes in a run. Only the owner writes it, through the store. */
export const RunSpec = z.object({
  /** With no `host`, each worker stands in for it. */
  site: Site.partial({ host: true }),
  model: z.string(),
  modelOptions: ModelOptions,
  /** The content of a `script:` model's file. */
  script: Hash.optional(),
  /** Only for a run of `drover check`. */
  base: Base.optional(),
  parent: z.object({ run: z.string(), seq: z.number() }).optional(),
  relation: Relation.optional(),
  /** A merge's second parent. */
  merged: z.object({ run: z.string(), seq: z.number() }).optional(),
  /** The run whose code started this one. */
  owner: z.string().optional(),
  /** The runs whose steps this one shares, oldest first. */
  ancestors: z.array(z.object({ runId: z.string(), upToSeq: z.number() })),
});
export type RunSpec = z.infer<typeof RunSpec>;

/** The runs without which this one cannot be read, merged or traced back. */
export function sourcesNamedIn({ ancestors, parent, merged, owner }: RunSpec): string[] {
  return [...ancestors.map(({ runId }) => runId), parent?.run, merged?.run, owner].filter((id) => id !== undefined);
}

/** A fork goes on from its ancestors' steps, so it stands in for them. */
export function selvesOf({ id, spec }: { id: string; spec: RunSpec }): string[] {
  return [...spec.ancestors.map(({ runId }) => runId), id];
}

export type ModelChoice = Pick<RunSpec, "model" | "modelOptions" | "script">;

/** A run's model, or the one that is named in its place. Options belong to their provider, and prices to their model. */
export function choiceOf({ model, modelOptions, script }: ModelChoice, other = model): ModelChoice {
  if (other === model) return { model, modelOptions, script };
  const isSameProvider = parseModel(other).provider === parseModel(model).provider;
  const { prices: _, ...shared } = modelOptions;
  return { model: other, modelOptions: isSameProvider ? shared : {}, script: undefined };
}

/** What is held for approval. For a `diff`, `seq` is the step to review. */
export type Pending = Omit<Hold, "intent"> & { intent: ToolIntent };

/** Undefined unless the hold is the agent's question. */
export function questionIn({ reason, intent }: Pending): string | undefined {
  return reason === "question" ? z.object({ question: z.string() }).safeParse(intent.args).data?.question : undefined;
}

/** An id that the owner chooses. It also names a workflow and a file. */
export const RunId = z
  .string()
  .regex(
    /^[A-Za-z0-9][\w.:-]{0,199}$/,
    "expected up to 200 letters, digits, ., :, _ and -, the first a letter or a digit",
  )
  .refine((id) => id !== "last" && !id.startsWith("schedule."), 'must not be "last", or start with "schedule."');

export const Labels = z
  .record(
    z.string(),
    z
      .string()
      .max(256)
      .regex(/^[^\p{Cc}\p{Cs}]*$/u, "must be one line of text"),
  )
  .refine(
    (labels) => Object.keys(labels).every((name) => /^[A-Za-z0-9][\w./-]{0,62}$/.test(name)),
    "a name is up to 63 letters, digits, ., /, _ and -",
  )
  .refine((labels) => Object.keys(labels).length <= 32, "a run has at most 32");
export type Labels = z.infer<typeof Labels>;

/** Marks the run in which `init` tries the checks. It is nobody's work, so it is never `last`. */
export const TRIAL_LABELS = { "drover/trial": "init" };
/** A run with this label runs its checks at the start, also where it could reuse an earlier run's results. */
export const FRESH_BASELINE = { "drover/baseline": "fresh" };

/** An intervention that waits for the running effect. */
export interface Queued {
  type: string;
  /** The start of a steer's text. */
  text?: string;
  by?: string;
  queuedAt: string;
}

/** A run as the SDK and `--json` give it. */
export interface RunInfo<Output = Json> {
  id: string;
  name: string;
  /** Those that the first run of its tree was started with. */
  labels: Labels;
  status: RunStatus;
  /** The number of its last step. */
  head: number;
  parent?: { run: string; seq: number };
  relation?: Relation;
  pending: Pending | null;
  /** Oldest first. Absent if nothing waits. */
  queued?: Queued[];
  /** The agent's last words, or why the run is paused or failed. */
  summary?: string;
  /** It is paused because the sandbox stops a check or its setup, and these grants would let it go on. */
  needs?: Needs;
  output?: Output;
  /** The output repeats a sensitive value, so it may not have its type here. `result()` gives it whole. */
  isOutputMasked?: true;
  /** Its steps were destroyed with the sensitive state that it had used. */
  isErased?: true;
  verdict?: Verdict;
  usage: Usage;
  /** What counts against its limits: all that it, its forks and its sub-tasks have spent. */
  budget: Spent;
  confinement?: Confinement;
  /** `none` for a run of `drover check`, which alone has a `base`. */
  model: string;
  base?: Base;
  workspace: string;
  /** Where its commands start, relative to the workspace. Absent for the root. */
  folder?: string;
  createdAt: string;
  updatedAt: string;
}

/** The random part comes first, so that a short prefix names the run. */
export function runIdFor(name: string, randomHex: string): string {
  const words =
    name
      .normalize("NFKD")
      .toLowerCase()
      .replace(/\p{M}/gu, "")
      .match(/[a-z0-9]+/g) ?? [];
  return [randomHex, ...words]
    .join("-")
    .slice(0, 33)
    .replace(/^(.{9,32})-[^-]*$/, (whole, kept: string) => (whole.length > 32 ? kept : whole));
}
