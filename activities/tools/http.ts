import { clipped } from "../../core/run/long-results.ts";
import { toolError } from "../../core/run/tool-call.ts";
import { HTTP_TIMEOUT, HttpArguments } from "../../core/sandbox/http.ts";
import { durationMs } from "../../core/units.ts";
import { describeResponse, exchange } from "../gate/instruments/http.ts";
import { tool } from "../step/tool.ts";

export const httpTool = tool({
  name: "http",
  description:
    "Send a request to localhost or a granted host. An object as body goes as JSON. No redirects or cookies. Not proof: " +
    "plan an http check.",
  input: HttpArguments,
  changesFiles: true,
  async run({ files, signal }, args) {
    const response = await exchange(await files.workspace(), args, { timeoutMs: durationMs(HTTP_TIMEOUT), signal });
    // Any status is an answer: a 404 may be just what the agent set out to see.
    return "error" in response
      ? toolError(`No response: ${response.error}`)
      : { ...clipped(describeResponse(response, Infinity)), isError: false };
  },
});
