import { durationMs } from "../../core/duration.ts";
import { toolAnswer, toolError, type ToolOutcome } from "../../core/run/tool-call.ts";
import { HTTP_TIMEOUT, type HttpArguments } from "../../core/sandbox/http.ts";
import { describeResponse, exchange } from "../gate/evidence/exchange.ts";
import type { Workspace } from "../workspace/workspace.ts";
import { MAX_RESULT_LENGTH } from "./bash.ts";

/** Any status is an answer: a 404 may be just what the agent set out to see. */
export async function httpTool(workspace: Workspace, args: HttpArguments, signal: AbortSignal): Promise<ToolOutcome> {
  const response = await exchange(workspace, args, { timeoutMs: durationMs(HTTP_TIMEOUT), signal });
  return "error" in response
    ? toolError(`No response: ${response.error}`)
    : toolAnswer(describeResponse(response, MAX_RESULT_LENGTH));
}
