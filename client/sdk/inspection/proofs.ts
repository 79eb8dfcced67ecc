import { isDeepStrictEqual } from "node:util";
import { RefusedError, UsageError } from "../../../core/errors.ts";
import { type Check, describeCheck, Evidence, expectationOf } from "../../../core/gate/check.ts";
import { Ledger } from "../../../core/gate/plan.ts";
import type { Proof, Proofs } from "../../../core/inspection.ts";
import { ErasedError, privacyOf } from "../../../core/run/privacy.ts";
import { Task } from "../../../core/task/task.ts";
import type { Store } from "../../../store/store.ts";
import type { Position } from "../../../store/trace/steps.ts";

export async function proofsAt(store: Store, head: Position): Promise<Proofs> {
  const { state, step } = head;
  const { ledger, records } = await recordsAt(store, head);
  const { checks = [] } = await store.blobs.readJson(state.task, Task);
  const proofOf = (check: Check): Omit<Proof, "source"> => {
    // A negative control and the old source are meant to fail, and are the newest records of a check that passed.
    const own = records.filter(
      (record) => !record.control && !record.isBefore && isDeepStrictEqual(record.check, check),
    );
    const atStart = own.find(({ tree }) => tree === state.baseline);
    const isCurrent = ({ tree }: Evidence) => tree === step.tree;
    const latest = own.find(isCurrent) ?? own.find((record) => record !== atStart);
    return {
      check,
      description: describeCheck(check),
      expected: expectationOf(check),
      atStart,
      latest: latest && { ...latest, isCurrent: isCurrent(latest) },
    };
  };
  const proofs = [
    ...checks.map((check): Proof => ({ source: "owner", ...proofOf(check) })),
    ...(ledger.plan?.steps ?? []).map(({ id, goal, check }): Proof => ({
      source: "plan",
      id,
      goal,
      ...proofOf(check),
    })),
  ];
  const withdrawn = ledger.withdrawn.map(({ id, goal, check }) => ({ id, goal, description: describeCheck(check) }));
  return privacyOf(state).mask({ root: ledger.plan?.root ?? null, proofs, withdrawn });
}

export async function artifactAt(store: Store, head: Position, hash: string): Promise<Buffer> {
  const { records } = await recordsAt(store, head);
  if (!records.some(({ artifacts = [] }) => artifacts.some((artifact) => artifact.hash === hash)))
    throw new UsageError(`The evidence of run ${head.run.id} names no such artifact.`);
  if (privacyOf(head.state).keyId) {
    throw new RefusedError(
      "This run has met sensitive values, which cannot be masked in an artifact. `drover evidence --out` writes it.",
    );
  }
  return store.blobs.read(hash);
}

/** Newest first. */
async function recordsAt({ blobs }: Store, { state }: Position): Promise<{ ledger: Ledger; records: Evidence[] }> {
  if (state.isErased) throw new ErasedError();
  const ledger = await blobs.readJson(state.ledger, Ledger);
  const hashes = Object.values(ledger.evidence);
  const read = await blobs.readManyJson(hashes);
  const records = hashes.map((hash) => read(hash, Evidence));
  return { ledger, records: records.sort((a, b) => b.collectedAt.localeCompare(a.collectedAt)) };
}
