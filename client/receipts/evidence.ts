import { mkdir, writeFile } from "node:fs/promises";
import { join } from "node:path";
import type { z } from "zod";
import { errorMessage, RefusedError, UsageError } from "../../core/errors.ts";
import { Evidence } from "../../core/gate/check.ts";
import type { Artifact } from "../../core/gate/observation.ts";
import { Ledger } from "../../core/gate/plan.ts";
import type { Hash } from "../../core/json.ts";
import { ErasedError, privacyOf } from "../../core/run/privacy.ts";
import { sha256 } from "../../store/blobs/hash.ts";
import type { Store } from "../../store/store.ts";
import type { Run } from "../../store/trace/runs.ts";
import { headPosition, type Position } from "../../store/trace/steps.ts";
import type { ClientContext } from "../context.ts";

export interface EvidenceRecord extends Evidence {
  /** Of the stored record, as a receipt names it. */
  sha256: Hash;
  /** Which of the run's trees it is about. */
  on: "start" | "final" | "other";
  /** With `out`, each has the `path` to which it was written. */
  artifacts?: (Artifact & { path?: string })[];
}

export interface EvidenceOptions {
  /** A folder to write the artifacts into. */
  out?: string;
}

/** The newest evidence for each check on each tree, oldest first. */
export async function evidenceOf(
  { store }: ClientContext,
  run: Run,
  { out }: EvidenceOptions = {},
): Promise<EvidenceRecord[]> {
  const head = await headPosition(store, run);
  const records = privacyOf(head.state).mask(await evidenceAt(store, head));
  if (out === undefined) return records;
  for (const { artifacts = [], on, sha256: record } of records) {
    for (const artifact of artifacts) {
      const content = await readIntact(store, artifact.hash);
      artifact.path = join(out, `${on}-${record.slice(0, 8)}-${artifact.name}`);
      try {
        await mkdir(out, { recursive: true });
        await writeFile(artifact.path, content);
      } catch (cause) {
        throw new UsageError(`Cannot write into ${out}: ${errorMessage(cause)}`, { cause });
      }
    }
  }
  return records;
}

export async function evidenceAt(store: Store, { step, state }: Position): Promise<EvidenceRecord[]> {
  if (state.isErased) throw new ErasedError();
  const ledger = await readIntactJson(store, state.ledger, Ledger);
  const records: EvidenceRecord[] = [];
  for (const hash of new Set(Object.values(ledger.evidence))) {
    const evidence = await readIntactJson(store, hash, Evidence);
    const on = evidence.tree === step.tree ? "final" : evidence.tree === state.baseline ? "start" : "other";
    records.push({ sha256: hash, on, ...evidence });
  }
  return records.sort((a, b) => a.collectedAt.localeCompare(b.collectedAt));
}

export async function readIntactJson<Value>(store: Store, hash: Hash, schema: z.ZodType<Value>): Promise<Value> {
  const text = await store.blobs.keys.open(String(await readIntact(store, hash)));
  if (text === undefined) throw new ErasedError();
  return schema.parse(JSON.parse(text));
}

async function readIntact(store: Store, hash: Hash): Promise<Buffer> {
  const content = await store.blobs.read(hash);
  if (sha256(content) !== hash) throw new RefusedError(`The store's record ${hash} has been altered.`);
  return content;
}
