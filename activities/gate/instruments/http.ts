import { durationMs } from "../../../core/duration.ts";
import type { HttpCheck } from "../../../core/gate/check.ts";
import { canonicalHost, type Connection } from "../../../core/sandbox/hosts.ts";
import { HTTP_TIMEOUT } from "../../../core/sandbox/http.ts";
import { oneLine } from "../../../core/text.ts";
import { compileSchema } from "../../../store/json-schema.ts";
import type { Workspace } from "../../workspace/workspace.ts";
import { describeHead, describeResponse, exchange, type HttpResponse, MAX_BODY_BYTES } from "./exchange.ts";
import type { Observation, ObserveContext } from "./types.ts";

const EXCERPT_LENGTH = 4000;
const PROXY_STATUSES = [403, 502];

export async function observeHttp(copy: Workspace, check: HttpCheck, context: ObserveContext): Promise<Observation> {
  const { batch, signal } = context;
  const response = await exchange(copy, check, { timeoutMs: durationMs(check.timeout ?? HTTP_TIMEOUT), signal });
  if ("error" in response) return { passed: false, actual: `no response: ${response.error}` };
  const obstacle = PROXY_STATUSES.includes(response.status) ? obstacleTo(check.url, copy.connections) : undefined;
  if (obstacle !== undefined) return { passed: false, actual: `no response: ${oneLine(obstacle, 500)}` };

  const hasStatus = response.status === check.status;
  const problem = hasStatus && check.schema ? bodyProblem(response, check.schema) : undefined;
  const mediaType = oneLine(response.headers["content-type"]?.[0] ?? "application/octet-stream");
  const bodyName = /^[^;]*\bjson\b/i.test(mediaType) ? "body.json" : "body";
  return {
    passed: hasStatus && problem === undefined,
    actual: [`status ${response.status}`, problem && oneLine(problem, 1000)].filter(Boolean).join(", "),
    output: describeResponse(response, EXCERPT_LENGTH),
    artifacts: [
      { name: "head.txt", mediaType: "text/plain", hash: await batch.put(Buffer.from(describeHead(response))) },
      { name: bodyName, mediaType, hash: await batch.put(response.body) },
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
  let value: unknown;
  try {
    value = JSON.parse(new TextDecoder().decode(body));
  } catch {
    return "the body is not JSON";
  }
  return compileSchema(schema, "body")(value);
}
