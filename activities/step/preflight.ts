import { existsSync, statfsSync } from "node:fs";
import { homedir } from "node:os";
import { budgetsOf, outOfTime, type Spending } from "../../core/run/budget.ts";
import { ceilingProblem, type Grants, readProblem } from "../../core/sandbox/grants.ts";
import type { Run } from "../../store/trace/runs.ts";
import { siteOf, withRealPaths } from "../workspace/site.ts";
import type { StepContext, StepHost } from "./context.ts";
import { StepFailure } from "./effect.ts";
import { DISK_FULL, MAX_ATTEMPTS } from "./failure.ts";

/**
 * An attempt that takes its worker down never reports a failure, so only their number shows it. A wait is exempt:
 * it can outlast any number of restarts.
 */
const MAX_STARTS = 2 * MAX_ATTEMPTS;

const NEVER_FINISHED = `This step was started ${MAX_STARTS} times and never finished. It may be crashing the worker: see the logs that \`drover status\` names.`;

/** Postgres must be left room to record the pause. */
const MIN_FREE_BYTES = 128 * 1024 * 1024;

const BUCKET_SECRETS = /^AWS_(SECRET_ACCESS_KEY|SESSION_TOKEN|CONTAINER_AUTHORIZATION_TOKEN)$/;

/** Checked at every step, since the next one may be taken on another worker. */
export async function preflight(
  host: StepHost,
  { draft, position, outside, secrets }: StepContext,
  { isWait, spending }: { isWait: boolean; spending: Spending },
): Promise<void> {
  const isCrashing = outside.attempt > MAX_STARTS && !isWait;
  const stop = isCrashing ? NEVER_FINISHED : outOfTime(budgetsOf(position.state), spending);
  if (stop !== undefined && draft.state.undo.length === 0) throw new StepFailure("pause", stop);
  const { bavail, bsize } = statfsSync(host.store.blobs.directory);
  if (bavail * bsize < MIN_FREE_BYTES) throw new StepFailure("pause", DISK_FULL);
  const { grants = {} } = await draft.task();
  const problem = grantsProblem(host, position.run, grants, { areNew: position.step.seq === 0 });
  if (problem !== undefined) throw new StepFailure("fail", problem);
  if (draft.state.undo.length === 0) await secrets.requireAll();
}

/** Why this worker will not give a run these grants. A path that goes missing once it is granted is let be. */
export function grantsProblem(
  { ceiling, settings }: StepHost,
  { spec }: Run,
  given: Grants,
  { areNew }: { areNew: boolean },
): string | undefined {
  const grants = withRealPaths(given, siteOf(spec).host.home);
  const excess = ceilingProblem(ceiling && withRealPaths(ceiling, homedir()), grants);
  if (excess !== undefined) return excess;
  const secret = settings.bucket && grants.env?.find((name) => BUCKET_SECRETS.test(name));
  if (secret)
    return `grants.env names ${secret}, which opens Drover's own blob store. Give the task a key of its own, under another name.`;
  return (areNew ? (grants.read ?? []) : [])
    .map((path) => (existsSync(path) ? readProblem(path) : `grants.read names ${path}, which does not exist.`))
    .find(Boolean);
}
