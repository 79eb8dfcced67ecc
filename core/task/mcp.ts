import { z } from "zod";
import { filledHeaders, Headers, headerVariables } from "../headers.ts";
import { JsonObject } from "../json.ts";
import { fields, ProgramText } from "../parse.ts";
import { canonicalHost, type Destination } from "../sandbox/hosts.ts";
import { Duration } from "../units.ts";

export const DEFAULT_MCP_TIMEOUT = "2m";

/** Between a server's name and its tool's, in the name that the model sees. */
export const MCP_SEPARATOR = "__";

const SECRET_PARAMETER = /[?&][^=&]*(auth|key|password|secret|token)=/i;
/** The message never quotes the URL, which may hold a password. */
const URL_RULE = "expected an http or https URL with no user, password, key or variable. Credentials go in headers.";

export const McpServer = fields({
  /** A bash command that speaks MCP on its standard streams. It runs in the sandbox. */
  command: ProgramText.optional(),
  /** A streamable HTTP endpoint. The worker calls it, so its credentials never enter the sandbox. */
  url: z
    .url({ error: URL_RULE, abort: true })
    .regex(/^https?:\/\/[^\s/?#@{]+([/?][^\s#{]*)?$/i, { error: URL_RULE, abort: true })
    .refine((url) => !SECRET_PARAMETER.test(url), URL_RULE)
    .optional(),
  /** `${NAME}` stands for a variable's value. */
  headers: Headers.optional(),
  /** The remote tools that change nothing, or `true` for all. What a server says of its own tools is not trusted. */
  readOnly: z.union([z.boolean(), z.array(z.string())], { error: "expected true, or a list of tools" }).optional(),
  /** The tools to offer. Default: all. */
  tools: z.array(z.string()).optional(),
  /** For each call. */
  timeout: Duration.optional(),
})
  .refine(({ command, url }) => (command === undefined) !== (url === undefined), "needs either a command or a url")
  .refine(
    ({ url, headers, readOnly }) => url !== undefined || (headers ?? readOnly) === undefined,
    "headers and readOnly are for a server with a url",
  );
export type McpServer = z.infer<typeof McpServer>;

export const McpServers = z.record(z.string(), McpServer).superRefine((servers, context) => {
  for (const name of Object.keys(servers).filter((each) => !/^(?=.{1,24}$)[a-z][a-z\d]*([_-][a-z\d]+)*$/i.test(each)))
    context.addIssue({ code: "custom", path: [name], message: "expected a short name, such as github or my-db" });
});
export type McpServers = z.infer<typeof McpServers>;

/** One entry of a run's list: `name` is what the model calls, and `tool` what the server calls it. */
export const McpTool = z.object({
  name: z.string(),
  server: z.string(),
  tool: z.string(),
  parameters: JsonObject.optional(),
});
export type McpTool = z.infer<typeof McpTool>;

export function mcpVariables(servers: McpServers = {}): string[] {
  return Object.values(servers).flatMap(({ headers }) => headerVariables(headers));
}

export function headersOf({ headers = {} }: McpServer, values: Record<string, string>): Record<string, string> {
  return filledHeaders(headers, values);
}

export function destinationOf(url: string): Destination {
  const { hostname, port, protocol } = new URL(url);
  return { host: canonicalHost(hostname) ?? hostname, port: Number(port || (protocol === "https:" ? 443 : 80)) };
}

export function isReadOnly({ readOnly }: McpServer, tool: string): boolean {
  return Array.isArray(readOnly) ? readOnly.includes(tool) : readOnly === true;
}
