import { MAX_RESULT_LENGTH, toolAnswer, toolError } from "../../core/run/tool-call.ts";
import { HTTP_TIMEOUT, HttpArguments } from "../../core/sandbox/http.ts";
import { durationMs } from "../../core/units.ts";
import { describeResponse, exchange } from "../gate/instruments/http.ts";
import { tool } from "../step/tool.ts";

export const httpTool = tool({
  name: "http",
  description:
    "Send one HTTP request, and get the response's status, headers and body. It reaches this run's services on " +
    "localhost, and the hosts that the task grants. Redirects are not followed, cookies are not kept, and a long body " +
    "is cut in the middle. What you see here is not proof: for that, put an http check in your plan.",
  input: HttpArguments,
  changesFiles: true,
  async run({ files, signal }, args) {
    const response = await exchange(await files.workspace(), args, { timeoutMs: durationMs(HTTP_TIMEOUT), signal });
    // Any status is an answer: a 404 may be just what the agent set out to see.
    return "error" in response
      ? toolError(`No response: ${response.error}`)
      : toolAnswer(describeResponse(response, MAX_RESULT_LENGTH));
  },
});
