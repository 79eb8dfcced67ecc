import type { HttpCheck, ScreenshotCheck, SqlCheck } from "../../core/gate/check.ts";
import { checkProblem } from "../../store/check-problem.ts";
import type { Workspace } from "../workspace/workspace.ts";
import { observeHttp } from "./evidence/http.ts";
import { observeScreenshot } from "./evidence/screenshot.ts";
import { observeSql } from "./evidence/sql.ts";
import type { Observation, ObserveContext } from "./evidence/types.ts";

/** Runs a check against a fork whose services are up. Whatever is wrong with the check or its subject is a failure. */
export async function observeInFork(
  fork: Workspace,
  check: HttpCheck | SqlCheck | ScreenshotCheck,
  context: ObserveContext,
): Promise<Observation> {
  const problem = await checkProblem(check, context.task);
  if (problem !== undefined) return { passed: false, actual: problem };
  if (check.type === "http") return observeHttp(fork, check, context);
  return check.type === "sql" ? observeSql(fork, check, context) : observeScreenshot(fork, check, context);
}
