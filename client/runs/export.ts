import { describeVerdict, Verdict } from "../../core/gate/verdict.ts";
import { statusOf } from "../../core/run/machine.ts";
import { privacyOf } from "../../core/run/privacy.ts";
import { isJudged } from "../../core/run/status.ts";
import { Task } from "../../core/task/task.ts";
import { clip, oneLine } from "../../core/text.ts";
import { withoutRepository } from "../../store/git/git.ts";
import type { Store } from "../../store/store.ts";
import { requestsBehind } from "../../store/trace/comparison.ts";
import type { Position } from "../../store/trace/steps.ts";
import { asGitApplies, exportBranch, type Exported, type FilterRequest, renderPatch } from "../changes/index.ts";
import { comparisonOf, userFolderOf } from "../changes/run-changes.ts";
import type { ClientContext } from "../context.ts";
import { execAt } from "./exec.ts";

export interface ExportOptions {
  /** Stops the export, and leaves nothing of it. */
  signal?: AbortSignal;
}

export async function* patchOf(
  context: ClientContext,
  head: Position,
  { signal }: ExportOptions,
): AsyncGenerator<Buffer> {
  const { store } = context;
  const request = await filterRequest(context, head, signal);
  const comparison = await asGitApplies(store, await comparisonOf(store, head, {}), request);
  yield Buffer.from(`${await descriptionOf(store, head)}\n\n`);
  for await (const part of renderPatch(store, comparison)) {
    signal?.throwIfAborted();
    yield part;
  }
}

export async function branchOf(
  context: ClientContext,
  head: Position,
  { branch, signal }: ExportOptions & { branch: string },
): Promise<Exported> {
  const { store } = context;
  const request = { ...(await comparisonOf(store, head, {})), ...(await filterRequest(context, head, signal)) };
  return exportBranch(store, { ...request, branch, message: await descriptionOf(store, head) });
}

async function filterRequest(context: ClientContext, head: Position, signal?: AbortSignal): Promise<FilterRequest> {
  return {
    directory: await userFolderOf(context.store, head),
    imported: head.state.origin.tree,
    env: withoutRepository(context.env),
    signal,
    sandboxed: (tree, argv) => execAt(context, head, argv, { tree, signal }),
  };
}

/** A commit message: the task and its follow-ups, each with the agent's summary, and then the verdict. */
async function descriptionOf(store: Store, head: Position): Promise<string> {
  const { run, step, state } = head;
  const status = statusOf(state);
  const verdict = isJudged(status) && state.verdict ? await store.blobs.readJson(state.verdict, Verdict) : undefined;
  const account: string[] = [];
  for (const { task: hash, ending } of await requestsBehind(store, head)) {
    const task = await store.blobs.readJson(hash, Task);
    account.push(
      account.length === 0 ? oneLine(task.name ?? task.prompt, 72) : `Follow-up: ${clip(task.prompt, 1000)}`,
    );
    if (ending?.summary) account.push(`The agent's summary: ${clip(ending.summary, 4000)}`);
  }
  account.push(
    verdict
      ? describeVerdict({ ...verdict, checks: verdict.checks.map((check) => ({ ...check, output: undefined })) })
      : `Not verified: the run is ${status}.`,
  );
  return (
    [...privacyOf(state).mask(account), `Drover-Run: ${run.id}@${step.seq}\nDrover-Tree: ${step.tree}`]
      .join("\n\n")
      .replace(/[^\P{Cc}\n]/gu, " ")
      // `git apply` looks for a patch anywhere in a file, and this text is partly the agent's.
      .replace(/^(?=diff -|--- |---$|\+\+\+ |@@ |Index: )/gm, "> ")
  );
}
