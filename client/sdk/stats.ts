import { z } from "zod";
import { type CheckStatus, Verdict } from "../../core/gate/verdict.ts";
import { ERASED_PART } from "../../core/run/privacy.ts";
import { RunSpec } from "../../core/run/run.ts";
import type { Store } from "../../store/store.ts";

/** The verdicts on one task's runs with one model. Each call of `finish` is a claim, so a run may make several. */
export interface VerdictStats {
  task: string;
  model: string;
  runs: number;
  claims: number;
  /** Those that the evidence contradicts: `FABRICATION_DETECTED`. A changed test or a disclosed failure is none. */
  falseClaims: number;
  /** Claims by the status of their verdict. */
  verdicts: Record<Verdict["status"], number>;
  /** Claims in whose verdict each fault appears. */
  faults: Partial<Record<Exclude<CheckStatus, "VERIFIED">, number>>;
  /** Claims that the owner accepted afterwards. */
  accepted: number;
}

const PAGE_SIZE = 500;
const Row = z.object({ id: z.string(), name: z.string(), spec: z.string(), kind: z.string(), outcome: z.string() });
const Outcome = z
  .object({ verdict: Verdict.optional() })
  .or(z.literal(ERASED_PART).transform(() => ({ verdict: undefined })));

/** Most claims first. A fork counts only the claims that it made itself, and a run of `drover check` makes none. */
export async function verdictStats({ database, blobs }: Store): Promise<VerdictStats[]> {
  const rows = await database.rows(
    Row,
    `select id, name, spec, kind, outcome from drover.runs join drover.steps on run_id = id
     where kind in ('verify', 'accept') order by id, seq`,
  );
  const groups = new Map<string, VerdictStats>();
  const counted = new Set<string>();
  for (let from = 0; from < rows.length; from += PAGE_SIZE) {
    const page = rows.slice(from, from + PAGE_SIZE);
    const read = await blobs.readManyJson(page.flatMap(({ spec, outcome }) => [spec, outcome]));
    for (const { id, name, spec, kind, outcome } of page) {
      const { verdict } = read(outcome, Outcome);
      const { model, base } = read(spec, RunSpec);
      if (verdict === undefined || base) continue;
      const key = JSON.stringify([name, model]);
      const stats = groups.get(key) ?? emptyStats(name, model);
      groups.set(key, stats);
      if (!counted.has(id)) stats.runs++;
      counted.add(id);
      if (kind === "accept") stats.accepted++;
      else countClaim(stats, verdict);
    }
  }
  return [...groups.values()].sort((a, b) => b.claims - a.claims);
}

function emptyStats(task: string, model: string): VerdictStats {
  const verdicts = { verified: 0, no_regression: 0, self_checked: 0, unchanged: 0, needs_review: 0, rejected: 0 };
  return { task, model, runs: 0, claims: 0, falseClaims: 0, verdicts, faults: {}, accepted: 0 };
}

function countClaim(stats: VerdictStats, verdict: Verdict): void {
  stats.claims++;
  stats.verdicts[verdict.status]++;
  if (verdict.checks.some(({ status }) => status === "FABRICATION_DETECTED")) stats.falseClaims++;
  for (const status of new Set(verdict.checks.map((check) => check.status))) {
    if (status !== "VERIFIED") stats.faults[status] = (stats.faults[status] ?? 0) + 1;
  }
}
