import { z } from "zod";
import { Hash } from "../json.ts";

// Receipts outlive releases, so these schemas share none that may change. A later release may add optional fields.

export const STATEMENT_TYPE = "https://in-toto.io/Statement/v1";
export const PREDICATE_TYPE = "urn:drover:receipt:v1";

const Definition = z.record(z.string(), z.unknown());

export const ReceiptCheck = z.looseObject({
  id: z.string(),
  source: z.string(),
  description: z.string(),
  status: z.string(),
  expected: z.string(),
  actual: z.string(),
  /** What the result rests on, and what it leaves open. */
  notes: z.array(z.string()).optional(),
  /** Absent for a rule of the gate's own, such as that something must have changed. */
  check: Definition.optional(),
  /** Why the files alone are not enough to run it again. */
  notRepeatable: z.string().optional(),
});
export type ReceiptCheck = z.infer<typeof ReceiptCheck>;

/** What Drover vouches for. */
export const Predicate = z.looseObject({
  run: z.looseObject({ id: z.string(), name: z.string(), model: z.string(), status: z.string() }),
  issuedAt: z.string(),
  passed: z.boolean(),
  summary: z.string(),
  /** Who accepted changes to protected paths. */
  accepted: z.looseObject({ by: z.string(), paths: z.array(z.string()) }).optional(),
  /** `sha256` is of the whole task. `fields` are those that say what was asked and how it was checked. */
  task: z.looseObject({ sha256: Hash, fields: Definition }),
  /** Where commands started, relative to the subject. Absent for its root. */
  folder: z.string().optional(),
  /** For a run of `drover check`: the commit that the subject was compared with. */
  base: z.looseObject({ ref: z.string(), commit: z.string() }).optional(),
  /** The Merkle root of the plan. */
  plan: Hash.nullable(),
  /** Those that the agent started, which its own checks met. */
  agentServices: z.array(Definition),
  /** Whole snapshots, as the trace names them. */
  trees: z.looseObject({ start: Hash, final: Hash }),
  /** What the subject's digest is made from: a stored tree, and paths that count even if they look ignored. */
  files: z.looseObject({ tree: Hash, count: z.number(), alwaysCovered: z.array(z.string()) }),
  trace: z.looseObject({ seq: z.number(), head: Hash }),
  checks: z.array(ReceiptCheck),
  /** `sha256` is of the whole record, with the output that is left out here. */
  evidence: z.array(z.looseObject({ sha256: Hash, tree: Hash, passed: z.boolean(), collectedAt: z.string() })),
});
export type Predicate = z.infer<typeof Predicate>;

export const Statement = z.object({
  _type: z.literal(STATEMENT_TYPE),
  subject: z.tuple([z.object({ name: z.string(), digest: z.object({ droverFiles: Hash }) })]),
  predicateType: z.literal(PREDICATE_TYPE),
  predicate: Predicate,
});
export type Statement = z.infer<typeof Statement>;
