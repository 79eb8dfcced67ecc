import { basename } from "node:path";
import { isDeepStrictEqual } from "node:util";
import { RefusedError } from "../../core/errors.ts";
import {
  type Check,
  type Evidence,
  getsHiddenTests,
  isIrreversible,
  readsOutside,
  typeOf,
} from "../../core/gate/check.ts";
import { Ledger } from "../../core/gate/plan.ts";
import {
  type Predicate,
  PREDICATE_TYPE,
  type ReceiptCheck,
  type Statement,
  STATEMENT_TYPE,
} from "../../core/gate/receipt.ts";
import { Verdict } from "../../core/gate/verdict.ts";
import { statusOf } from "../../core/run/machine.ts";
import { privacyOf } from "../../core/run/privacy.ts";
import { hasEnded, hasPassed, isJudged } from "../../core/run/status.ts";
import { Task } from "../../core/task/task.ts";
import type { Store } from "../../store/store.ts";
import { checkChain } from "../../store/trace/chain.ts";
import type { Run } from "../../store/trace/runs.ts";
import { headPosition, type Position } from "../../store/trace/steps.ts";
import { applyRequestOf } from "../changes/run-changes.ts";
import type { ClientContext } from "../context.ts";
import { evidenceAt, readIntactJson } from "./evidence.ts";
import { deliveredFiles, digestOf, listFiles } from "./files.ts";
import { signEnvelope, signingKey } from "./signing.ts";

/** A receipt is made to be passed on, so it leaves out the rest, such as the model's options. */
const SHOWN_FIELDS = [
  "prompt",
  "exclude",
  "setup",
  "services",
  "databases",
  "grants",
  "protect",
  "unprotect",
  "tolerate",
  "expectChange",
];

/** The text of a signed receipt for a run that has ended, whether it passed or not. */
export async function receiptOf({ store, settings }: ClientContext, run: Run): Promise<string> {
  const head = await headPosition(store, run);
  const status = statusOf(head.state);
  if (!hasEnded(status)) throw new RefusedError(`Run ${run.id} is ${status}. It gets a receipt once it has ended.`);
  const [problem] = (await checkChain(store, run)).problems;
  if (problem !== undefined) throw new RefusedError(`The trace of run ${run.id} is damaged. ${problem}`);

  const { tree, alwaysCovered } = await deliveredFiles(store, await applyRequestOf(store, head));
  const listing = await listFiles(store, tree, alwaysCovered);
  const files = { tree, count: listing.size, alwaysCovered };
  const statement: Statement = {
    _type: STATEMENT_TYPE,
    subject: [{ name: basename(run.spec.site.workspacePath), digest: { droverFiles: digestOf(listing) } }],
    predicateType: PREDICATE_TYPE,
    predicate: { ...privacyOf(head.state).mask(await predicateOf(store, head, files)), files },
  };
  return signEnvelope(Buffer.from(JSON.stringify(statement)), signingKey(settings.home));
}

async function predicateOf(store: Store, head: Position, files: Predicate["files"]): Promise<Predicate> {
  const { run, step, state } = head;
  const status = statusOf(state);
  const task = await readIntactJson(store, state.task, Task);
  const { plan } = await readIntactJson(store, state.ledger, Ledger);
  const evidence = await evidenceAt(store, head);
  // A run that gave up may still hold the verdict on an earlier claim.
  const verdict = isJudged(status) && state.verdict ? await readIntactJson(store, state.verdict, Verdict) : undefined;

  const checks = (verdict?.checks ?? []).map(
    ({ id, source, description, status, expected, actual, notes }): ReceiptCheck => {
      const check =
        source === "owner"
          ? task.checks?.find((_, index) => id === `check-${index + 1}`)
          : plan?.steps.find((each) => each.id === id)?.check;
      const notRepeatable = isDeepStrictEqual(privacyOf(state).mask(check), check)
        ? check && whyNotRepeatable(check, { source, task, evidence })
        : "it holds a sensitive value, which is masked here";
      return { id, source, description, status, expected, actual, notes, check, notRepeatable };
    },
  );
  return {
    run: { id: run.id, name: run.name, model: run.spec.model.replace(/^script:.*/s, "script"), status },
    issuedAt: new Date().toISOString(),
    passed: hasPassed(status) && verdict?.passed === true && verdict.tree === step.tree,
    summary: verdict?.summary ?? "The run ended with no verdict.",
    accepted: verdict?.accepted,
    task: {
      sha256: state.task,
      fields: shownFields(task),
    },
    folder: run.spec.site.folder,
    base: run.spec.base,
    plan: plan?.root ?? null,
    agentServices: [...state.services],
    trees: { start: state.baseline, final: step.tree },
    files,
    trace: { seq: step.seq, head: step.hash },
    checks,
    evidence: evidence.map(({ sha256, check, tree, passed, collectedAt, durationMs, connections, artifacts }) => {
      return { sha256, check, tree, passed, collectedAt, durationMs, connections, artifacts };
    }),
  };
}

function shownFields(task: Task): Predicate["task"]["fields"] {
  const shown = Object.entries(task).filter(([field]) => SHOWN_FIELDS.includes(field));
  // Where the owner keeps the hidden tests is nobody else's business.
  return { ...Object.fromEntries(shown), ...(task.hidden && { hidden: Object.keys(task.hidden) }) };
}

function whyNotRepeatable(
  check: Check,
  { source, task, evidence }: { source: string; task: Task; evidence: Evidence[] },
): string | undefined {
  if (typeOf(check).comparesWithStart?.(check)) return "it compares with the starting files";
  if (readsOutside(check, task)) return "it looks outside the sandbox";
  if (evidence.some((each) => isDeepStrictEqual(each.check, check) && isIrreversible(each)))
    return "it reached outside the sandbox";
  return getsHiddenTests(check, source, task) ? "it needs tests that only the verifier can read" : undefined;
}
