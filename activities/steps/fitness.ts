import { existsSync, statfsSync } from "node:fs";
import { homedir } from "node:os";
import { budgetsOf, outOfTime, type Spending } from "../../core/budget.ts";
import { excessOver } from "../../core/grants.ts";
import { siteOf } from "../fleet/site.ts";
import { withRealPaths } from "../workspace/policy.ts";
import type { Attempt } from "./attempt.ts";
import { Setback } from "./effect.ts";
import { DISK_FULL, MAX_ATTEMPTS } from "./setbacks.ts";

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
export async function requireFitToRun(
  attempt: Attempt,
  { isWait, spending }: { isWait: boolean; spending: Spending },
): Promise<void> {
  const { runtime, draft, position, number } = attempt;
  const stop = number > MAX_STARTS && !isWait ? NEVER_FINISHED : outOfTime(budgetsOf(position.state), spending);
  if (stop !== undefined && draft.state.undo.length === 0) throw new Setback("pause", stop);
  const { bavail, bsize } = statfsSync(runtime.store.blobs.directory);
  if (bavail * bsize < MIN_FREE_BYTES) throw new Setback("pause", DISK_FULL);
  const grants = withRealPaths((await draft.task()).grants ?? {}, siteOf(position.run.spec).host.home);
  const excess = runtime.ceiling ? excessOver(withRealPaths(runtime.ceiling, homedir()), grants) : [];
  if (excess.length > 0) {
    throw new Setback(
      "fail",
      `The task asks for more than this worker's ceiling allows (${excess.join("; ")}). Grant less, or raise DROVER_GRANT_CEILING.`,
    );
  }
  const secret = runtime.settings.bucket && grants.env?.find((name) => BUCKET_SECRETS.test(name));
  if (secret) {
    throw new Setback(
      "fail",
      `grants.env names ${secret}, which opens Drover's own blob store. Give the task a key of its own, under another name.`,
    );
  }
  if (draft.state.undo.length === 0) await attempt.requireVariables();
  const missing = position.step.seq === 0 ? grants.read?.find((path) => !existsSync(path)) : undefined;
  if (missing) throw new Setback("fail", `grants.read names ${missing}, which does not exist. Mend it in the task.`);
}
