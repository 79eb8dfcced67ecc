import { statSync } from "node:fs";
import { z } from "zod";
import { RefusedError, UsageError } from "../../core/errors.ts";
import type { Predicate, ReceiptCheck, Statement } from "../../core/gate/receipt.ts";
import type { Hash } from "../../core/json.ts";
import type { RunInfo } from "../../core/run/run.ts";
import { hasPassed } from "../../core/run/status.ts";
import { toTask } from "../../core/task/definition.ts";
import { withCommandsIn } from "../../core/task/folder.ts";
import { oneLine } from "../../core/text.ts";
import { displayPath } from "../../core/tree.ts";
import { importWorkspace } from "../../store/import/import.ts";
import type { Store } from "../../store/store.ts";
import { positionAt } from "../../store/trace/steps.ts";
import { ClientContext, type ConnectOptions } from "../context.ts";
import { startIdleRun } from "../runs/start.ts";
import { infoOf, watchSteps } from "../runs/watch.ts";
import { locateWorkspace } from "../tasks/location.ts";
import { digestOf, listFiles } from "./files.ts";

export interface RepeatedCheck {
  id: string;
  source: string;
  outcome: "passed" | "failed" | "not_repeated";
  /** What was seen, or why nothing was tried. */
  detail: string;
  /** The run that repeated it. */
  run?: string;
}

export interface Rerun {
  passed: boolean;
  filesMatch: boolean;
  /** Known only where the store has the receipt's run. */
  differingPaths: string[];
  /** Empty if the files do not match: nothing is run then. */
  checks: RepeatedCheck[];
}

const RerunFields = z.object({
  setup: z.unknown().optional(),
  tolerate: z.unknown().optional(),
  services: z.array(z.unknown()).default([]),
  databases: z.record(z.string(), z.looseObject({})).optional(),
  // A receipt gets none of this machine's variables or files, and no host on which a request could change anything.
  grants: z.object({ fetchOnly: z.unknown().optional() }).optional(),
});

export async function rerunReceipt(given: FolderRequest, options: ConnectOptions): Promise<Rerun> {
  if (!statSync(given.directory, { throwIfNoEntry: false })?.isDirectory()) {
    throw new UsageError(`${given.directory} is not a folder. --rerun takes the one that holds the run's files.`);
  }
  const request = { ...given, directory: await workspaceOf(given) };
  await using context = await ClientContext.open(options);
  const { snapshot, exclude } = await importForReceipt(context, request);
  const differing = await differingPaths(context.store, snapshot, request);
  if (differing) return { passed: false, filesMatch: false, differingPaths: differing, checks: [] };

  const { predicate } = request.statement;
  const checks = new Map<ReceiptCheck, RepeatedCheck>();
  for (const { members, agentServices } of groupsOf(predicate)) {
    const info = await runChecks(context, request, { ...taskFor(predicate, members, agentServices), exclude });
    members.forEach((member, index) => checks.set(member, outcomeOf(member, info, `check-${index + 1}`)));
  }
  const all = predicate.checks.map((each) => checks.get(each) ?? notRepeated(each));
  const passed = all.every(({ outcome }) => outcome !== "failed");
  return { passed, filesMatch: true, differingPaths: [], checks: all };
}

/** The folder where the run was started stands for its repository. */
async function workspaceOf({ directory, statement: { predicate } }: FolderRequest): Promise<string> {
  if (predicate.folder === undefined) return directory;
  const { workspacePath, folder } = await locateWorkspace(undefined, directory);
  return folder === predicate.folder ? workspacePath : directory;
}

/** As in the run itself, the owner's checks never meet a service of the agent's. */
function groupsOf({ checks, agentServices }: Predicate): { members: ReceiptCheck[]; agentServices: unknown[] }[] {
  const repeatable = checks.filter(({ check, notRepeatable }) => check && notRepeatable === undefined);
  return [
    { members: repeatable.filter(({ source }) => source === "owner"), agentServices: [] },
    { members: repeatable.filter(({ source }) => source !== "owner"), agentServices },
  ].filter(({ members }) => members.length > 0);
}

function taskFor({ run, task }: Predicate, members: ReceiptCheck[], agentServices: unknown[]): object {
  const { services, databases, ...rest } = RerunFields.parse(task.fields);
  const inSandbox = Object.entries(databases ?? {}).filter(([, source]) => "service" in source);
  return {
    ...rest,
    ...(inSandbox.length > 0 && { databases: Object.fromEntries(inSandbox) }),
    name: oneLine(`verify the receipt of ${run.id}`),
    prompt: "Repeat the checks of a receipt.",
    services: [...services, ...agentServices],
    checks: members.map(({ check }) => check),
  };
}

async function runChecks(context: ClientContext, request: FolderRequest, fields: object): Promise<RunInfo> {
  const task = withCommandsIn(toTask(fields, "The receipt's task"), request.statement.predicate.folder);
  const run = await startIdleRun(context, task, { workspace: request.directory });
  await watchSteps(context, run, { from: Infinity }).next();
  const info = await infoOf(context, run.id);
  const { step } = await positionAt(context.store, run, 0);
  if (await differingPaths(context.store, step.tree, request)) {
    throw new RefusedError(`${request.directory} changed while it was being verified. Try again.`);
  }
  return info;
}

function outcomeOf({ id, source }: ReceiptCheck, info: RunInfo, idInRun: string): RepeatedCheck {
  const result = info.verdict?.checks.find((each) => each.id === idInRun);
  const hasHeld = result !== undefined && (hasPassed(info.status) || result.status === "VERIFIED");
  const detail = result?.actual ?? `the run is ${info.status}: ${oneLine(info.summary ?? "", 500)}`;
  return { id, source, outcome: hasHeld ? "passed" : "failed", detail, run: info.id };
}

function notRepeated({ id, source, notRepeatable }: ReceiptCheck): RepeatedCheck {
  return { id, source, outcome: "not_repeated", detail: notRepeatable ?? "it is a rule of the gate about the run" };
}

export interface FolderRequest {
  statement: Statement;
  directory: string;
  /** The receipt itself may lie in the folder. */
  receiptHash: Hash;
}

/** Takes the folder in as the run did, but never leaves out what the run wrote, even if it looks like a secret. */
async function importForReceipt(
  { store, settings }: ClientContext,
  { statement: { predicate }, directory }: FolderRequest,
): Promise<{ snapshot: Hash; exclude: string[] | undefined }> {
  const take = (exclude: string[] | undefined) => importWorkspace(store, { directory, exclude, home: settings.home });
  const tasks = z.array(z.string()).optional().parse(predicate.task.fields.exclude);
  const { tree, leftOut } = await take(tasks);
  const covered = new Set(predicate.files.alwaysCovered);
  if (!leftOut.some(({ path }) => covered.has(path))) return { snapshot: tree, exclude: tasks };
  const exclude = leftOut
    .filter(({ path }) => !covered.has(path))
    .map(({ path }) => `/${displayPath(path).replace(/[\\*?[\] ]/g, "\\$&")}`);
  return { snapshot: (await take(exclude)).tree, exclude };
}

/** Undefined if the snapshot holds the receipt's files. Paths can be named only by the store that has the run. */
async function differingPaths(
  store: Store,
  snapshot: Hash,
  { statement: { subject, predicate }, receiptHash }: FolderRequest,
): Promise<string[] | undefined> {
  const list = (tree: Hash) => listFiles(store, tree, predicate.files.alwaysCovered);
  const found = await list(await store.trees.workspace(snapshot));
  for (const [path, content] of found) if (content === `file ${receiptHash}`) found.delete(path);
  if (digestOf(found) === subject[0].digest.droverFiles) return undefined;
  if (!(await store.blobs.has(predicate.files.tree))) return [];
  const signed = await list(predicate.files.tree);
  const paths = new Set([...signed.keys(), ...found.keys()]);
  return [...paths].filter((path) => signed.get(path) !== found.get(path)).map(displayPath);
}
