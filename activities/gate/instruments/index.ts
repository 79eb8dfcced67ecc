import type { HttpCheck, ScreenshotCheck, SqlCheck } from "../../../core/gate/check.ts";
import { checkProblem } from "../../../store/check-problem.ts";
import type { Workspace } from "../../workspace/workspace.ts";
import { observeHttp } from "./http.ts";
import { observeScreenshot } from "./screenshot.ts";
import { observeSql } from "./sql.ts";
import type { Observation, ObserveContext } from "./types.ts";

/** Runs a check against a copy whose services are up. Whatever is wrong with the check or its subject is a failure. */
export async function observeInSandbox(
  copy: Workspace,
  check: HttpCheck | SqlCheck | ScreenshotCheck,
  context: ObserveContext,
): Promise<Observation> {
  const problem = await checkProblem(check, context.task);
  if (problem !== undefined) return { passed: false, actual: problem };
  if (check.type === "http") return observeHttp(copy, check, context);
  return check.type === "sql" ? observeSql(copy, check, context) : observeScreenshot(copy, check, context);
}
