import { z } from "zod";
import { fields } from "../../parse.ts";
import { HTTP_TIMEOUT, REQUEST_FIELDS } from "../../sandbox/http.ts";
import { allowsTool } from "../../offered-tools.ts";
import { oneLine } from "../../text.ts";
import { Duration, durationMs } from "../../units.ts";
import { checkType, leavesSandbox } from "./check-type.ts";

const HttpCheck = fields({
  type: z.literal("http"),
  ...REQUEST_FIELDS,
  status: z.int().min(100).max(599),
  schema: z.record(z.string(), z.unknown()).optional().describe("JSON Schema of the response."),
  timeout: Duration.optional(),
});

export const httpCheck = checkType(HttpCheck, {
  harmlessFields: "type method url headers body status schema timeout",
  describe: ({ method = "GET", url }) => oneLine(`${method} ${url}`),
  expects: ({ status, schema }) => [`status ${status}`, schema && "a body that fits the schema"],
  isOffered: (task) => allowsTool(task, "http", "bash"),
  jsonSchema: ({ schema }) => schema,
  readsOutside: leavesSandbox,
  acts: ({ method = "GET" }) => !["GET", "HEAD", "OPTIONS"].includes(method),
  url: ({ url }) => url,
  runsIn: "sandbox",
  async observe(check, { request }) {
    const { status, misfit, ...seen } = await request(check, durationMs(check.timeout ?? HTTP_TIMEOUT));
    const problem = status === check.status && check.schema ? misfit(check.schema) : undefined;
    return {
      passed: status === check.status && problem === undefined,
      actual: [`status ${status}`, problem && oneLine(problem, 1000)].filter(Boolean).join(", "),
      ...seen,
    };
  },
});
