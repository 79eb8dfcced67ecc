import { z } from "zod";
import { formatDuration } from "../../../core/duration.ts";
import { type HttpArguments, LOOPBACK_URL } from "../../../core/sandbox/http.ts";
import { clip, oneLine, plural } from "../../../core/text.ts";
import type { Workspace } from "../../workspace/workspace.ts";
import type { RequestInput } from "./inside/request.ts";
import { runProgram } from "./program.ts";

export const MAX_BODY_BYTES = 8 * 1024 * 1024;

const HttpResponse = z.object({
  status: z.number(),
  headers: z.record(z.string(), z.array(z.string())),
  body: z.string().transform((base64) => Buffer.from(base64, "base64")),
  /** The body went on past `MAX_BODY_BYTES`. */
  isCut: z.boolean(),
});
export type HttpResponse = z.infer<typeof HttpResponse>;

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

export function describeHead({ status, headers }: HttpResponse): string {
  const lines = Object.entries(headers).flatMap(([name, values]) => values.map((value) => `${name}: ${value}`));
  return [`HTTP ${status}`, ...lines].join("\n");
}

export function describeResponse(response: HttpResponse, maxLength: number): string {
  const { body, isCut } = response;
  const shown = body.includes(0) ? `[${plural(body.length, "byte")} of binary data]` : body.toString();
  const rest = isCut ? `\n[The body goes on. Only its first ${MAX_BODY_BYTES / 2 ** 20} MiB were read.]` : "";
  return clip(`${describeHead(response)}\n\n${shown}${rest}`.trimEnd(), maxLength);
}
