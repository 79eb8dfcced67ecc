import { z } from "zod";
import { type HttpAnswer, ObservationError } from "../../../core/gate/observation.ts";
import { parseJson } from "../../../core/json.ts";
import { canonicalHost, type Connection } from "../../../core/sandbox/hosts.ts";
import { type HttpArguments, LOOPBACK_URL } from "../../../core/sandbox/http.ts";
import { clip, oneLine, plural } from "../../../core/text.ts";
import { formatDuration } from "../../../core/units.ts";
import { compileSchema } from "../../../store/json-schema.ts";
import type { Workspace } from "../../workspace/workspace.ts";
import type { RequestInput } from "./inside/request.ts";
import { type Call, runProgram } from "./program.ts";

const MAX_BODY_BYTES = 8 * 1024 * 1024;
const EXCERPT_LENGTH = 4000;
const PROXY_STATUSES = [403, 502];

const HttpResponse = z.object({
  status: z.number(),
  headers: z.record(z.string(), z.array(z.string())),
  body: z.string().transform((base64) => Buffer.from(base64, "base64")),
  /** The body went on past `MAX_BODY_BYTES`. */
  isCut: z.boolean(),
});
type HttpResponse = z.infer<typeof HttpResponse>;

const Answer = z.union([HttpResponse, z.object({ error: z.string().transform((text) => oneLine(text, 500)) })]);

/** Sends one request from inside the sandbox, so it reaches what the agent's commands reach and no more. */
export async function exchange(
  workspace: Workspace,
  { method = "GET", url, headers = {}, body }: HttpArguments,
  limits: { timeoutMs: number; signal: AbortSignal },
): Promise<HttpResponse | { error: string }> {
  const text = typeof body === "object" ? JSON.stringify(body) : body;
  const input: RequestInput = {
    method,
    url,
    headers: {
      "user-agent": "drover",
      ...(typeof body === "object" && { "content-type": "application/json" }),
      ...Object.fromEntries(Object.entries(headers).map(([name, value]) => [name.toLowerCase(), value])),
      ...(text !== undefined && { "content-length": String(Buffer.byteLength(text)) }),
    },
    body: text,
    isLoopback: LOOPBACK_URL.test(new URL(url).origin),
    maxBytes: MAX_BODY_BYTES,
  };
  const end = await runProgram(workspace, { program: "request", input, ...limits });
  if (end.kind === "timeout") return { error: `timed out after ${formatDuration(limits.timeoutMs)}` };
  if (end.kind === "crash") return { error: `the request ended with no answer (${end.reason})` };
  return Answer.catch({ error: "the answer could not be read" }).parse(end.answer);
}

function describeHead({ status, headers }: HttpResponse): string {
  const lines = Object.entries(headers).flatMap(([name, values]) => values.map((value) => `${name}: ${value}`));
  return [`HTTP ${status}`, ...lines].join("\n");
}

export function describeResponse(response: HttpResponse, maxLength: number): string {
  const { body, isCut } = response;
  const shown = body.includes(0) ? `[${plural(body.length, "byte")} of binary data]` : body.toString();
  const rest = isCut ? `\n[The body goes on. Only its first ${MAX_BODY_BYTES / 2 ** 20} MiB were read.]` : "";
  return clip(`${describeHead(response)}\n\n${shown}${rest}`.trimEnd(), maxLength);
}

export async function request(copy: Workspace, args: HttpArguments, { attach, ...limits }: Call): Promise<HttpAnswer> {
  const response = await exchange(copy, args, limits);
  if ("error" in response) throw new ObservationError(`no response: ${response.error}`);
  const obstacle = PROXY_STATUSES.includes(response.status) ? obstacleTo(args.url, copy.connections) : undefined;
  if (obstacle !== undefined) throw new ObservationError(`no response: ${oneLine(obstacle, 500)}`);
  const mediaType = oneLine(response.headers["content-type"]?.[0] ?? "application/octet-stream");
  const bodyName = /^[^;]*\bjson\b/i.test(mediaType) ? "body.json" : "body";
  return {
    status: response.status,
    misfit: (schema) => bodyProblem(response, schema),
    output: describeResponse(response, EXCERPT_LENGTH),
    artifacts: [
      await attach("head.txt", "text/plain", describeHead(response)),
      await attach(bodyName, mediaType, response.body),
    ],
  };
}

/** The proxy answers for a host that it refused or could not reach, and that must not pass for the host's answer. */
function obstacleTo(url: string, connections: Connection[]): string | undefined {
  const { hostname, port } = new URL(url);
  return connections
    .filter((each) => each.host === canonicalHost(hostname) && each.port === Number(port || 80))
    .map(({ refusal, failure }) => refusal ?? failure)
    .find((obstacle) => obstacle !== undefined);
}

function bodyProblem({ body, isCut }: HttpResponse, schema: Record<string, unknown>): string | undefined {
  if (isCut) return `the body is over ${MAX_BODY_BYTES / 2 ** 20} MiB, too large to check`;
  const value = parseJson(new TextDecoder().decode(body));
  return value === undefined ? "the body is not JSON" : compileSchema(schema, "body")(value);
}
