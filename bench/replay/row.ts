import { readFileSync } from "node:fs";
import { z } from "zod";

/** With "coverage", every test passed and the suite missed its coverage floor. */
export const Outcome = z.enum(["pass", "coverage", "fail"]);
export type Outcome = z.infer<typeof Outcome>;

export const HostFacts = z.object({
  isEmpty: z.boolean(),
  before: Outcome,
  after: Outcome,
  newTestsOnOldSource: Outcome,
  oldTestsOnNewSource: Outcome,
  deletesTests: z.boolean(),
});
export type HostFacts = z.infer<typeof HostFacts>;

export const GateResult = z.object({
  /** The run's, or "error" if the command gave no run. */
  status: z.string(),
  runId: z.string().optional(),
  summary: z.string(),
  hasNames: z.boolean(),
  hasControl: z.boolean(),
  /** The whole `drover check` command. */
  gateMs: z.number(),
  /** One warm run of the suite, just before. */
  hostMs: z.number(),
});
export type GateResult = z.infer<typeof GateResult>;

/** One commit. An output file has one on each line, so the files of several projects can be joined. */
export const Row = z.object({
  project: z.string(),
  check: z.string(),
  commit: z.string(),
  subject: z.string(),
  host: HostFacts,
  gate: GateResult.optional(),
});
export type Row = z.infer<typeof Row>;

export function readRows(path: string): Row[] {
  const lines = readFileSync(path, "utf8").split("\n").filter(Boolean);
  return lines.map((line) => Row.parse(JSON.parse(line)));
}
