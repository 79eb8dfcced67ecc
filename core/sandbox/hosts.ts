import ipaddr from "ipaddr.js";
import { z } from "zod";
import type { Parsed } from "../parse.ts";
import { oneLine } from "../text.ts";

/** `host` is spelled as `canonicalHost` spells it. */
export interface Destination {
  host: string;
  port: number;
}

interface Rule {
  /** A canonical host, `*.SUFFIX` or `*`. */
  host: string;
  port?: number;
}

const WEB_PORTS = [80, 443];
const LOCALHOST_ADDRESSES = ["127.0.0.1", "[::1]"];
/** AWS's for IPv6, and Alibaba's. Other clouds use a link-local address. */
const METADATA_ADDRESSES = ["[fd00:ec2::254]", "100.100.100.200"];
const NAME = /^(?=.{1,253}$)[a-z0-9_-]{1,63}(\.[a-z0-9_-]{1,63})*$/;
const FORMS = "write HOST or HOST:PORT, such as example.com, *.example.com or localhost:5432";

/** What a task may reach: HOST (ports 80 and 443) or HOST:PORT. Parsing gives each rule its one spelling. */
export const HostRule: z.ZodType<string, string> = z.string().transform((text, context) => {
  const rule = parseRule(text.trim());
  if (rule.ok) return spell(rule.value);
  context.addIssue({ code: "custom", message: `"${oneLine(text.replace(/[^/]*@/, ""), 80)}" ${rule.problem}` });
  return z.NEVER;
});

/** One spelling for each host: lower case, Punycode, no final dot, IPv6 in brackets, IPv4 dotted however it was written. */
export function canonicalHost(text: string): string | undefined {
  const host = ipaddr.IPv6.isValid(text) ? `[${text.replace(/%.*/, "")}]` : text;
  if (!/^(\[[\da-f:.]+\]|[^\s/\\?#@:%[\]]+)$/i.test(host)) return undefined;
  const name = URL.parse(`http://${host}`)?.hostname.replace(/\.$/, "");
  if (!name?.startsWith("[")) return name !== undefined && NAME.test(name) ? name : undefined;
  const address = ipaddr.process(withoutBrackets(name));
  return address.kind() === "ipv4" ? address.toString() : name;
}

export function withoutBrackets(host: string): string {
  return host.replace(/^\[(.*)\]$/, "$1");
}

/** `localhost` stands for its address in each family, and any other host for itself. */
export function hostsMeantBy(host: string): string[] {
  return host === "localhost" ? LOCALHOST_ADDRESSES : [host];
}

export function isAddress(host: string): boolean {
  return host.startsWith("[") || ipaddr.IPv4.isValidFourPartDecimal(host);
}

export function isLoopback(host: string): boolean {
  return host === "localhost" || (isAddress(host) && ipaddr.parse(withoutBrackets(host)).range() === "loopback");
}

/** Whether an address belongs to the internet at large. Every special range is left out, known or not. */
export function isPublicAddress(host: string): boolean {
  const address = ipaddr.parse(withoutBrackets(host));
  if (address.kind() === "ipv4") return address.range() === "unicast";
  // On a network with only IPv6, DNS64 gives every IPv4 host such an address.
  if (address.match(ipaddr.parseCIDR("64:ff9b::/96")))
    return isPublicAddress(address.toByteArray().slice(12).join("."));
  return address.range() === "unicast" && address.match(ipaddr.parseCIDR("2000::/3"));
}

/** Whether a rule names an address at which a cloud gives out its machine's credentials. */
export function namesMetadataService(rule: string): boolean {
  const { host } = split(rule);
  const address = withoutBrackets(host);
  return (
    METADATA_ADDRESSES.includes(host) || (ipaddr.isValid(address) && ipaddr.parse(address).range() === "linkLocal")
  );
}

/** How exactly the closest rule names the destination: the greater the closer, and 0 if no rule allows it. */
export function closeness(rules: string[], { host, port }: Destination): number {
  const allowing = rules.map(split).filter((rule) => portsOf(rule).includes(port) && includesHost(rule.host, host));
  return Math.max(0, ...allowing.map((rule) => (rule.host.startsWith("*") ? rule.host.length : Infinity)));
}

export function allows(rules: string[], destination: Destination): boolean {
  return closeness(rules, destination) > 0;
}

/** The same, where `localhost` needs only one of its addresses. */
export function reaches(rules: string[], { host, port }: Destination): boolean {
  return hostsMeantBy(host).some((each) => allows(rules, { host: each, port }));
}

/** Whether `rules` allow all that `rule` allows. All have been through `HostRule`. */
export function covers(rules: string[], rule: string): boolean {
  const wanted = split(rule);
  return hostsMeantBy(wanted.host).every((host) => portsOf(wanted).every((port) => allows(rules, { host, port })));
}

/** The granted ports of the host's loopback, which appear on the sandbox's own. */
export function relayedPorts(rules: string[]): number[] {
  const local = rules.map(split).filter(({ host }) => host === "localhost" || LOCALHOST_ADDRESSES.includes(host));
  return [...new Set(local.flatMap(portsOf))];
}

/** The rule that a user would write to allow this destination. */
export function ruleFor({ host, port }: Destination): string {
  return spell(WEB_PORTS.includes(port) && !isLoopback(host) ? { host } : { host, port });
}

/** `host` may be a pattern too. */
function includesHost(pattern: string, host: string): boolean {
  if (pattern === host) return true;
  if (pattern === "localhost") return LOCALHOST_ADDRESSES.includes(host);
  if (isAddress(host)) return pattern === "*" && isPublicAddress(host);
  return pattern.startsWith("*") && host !== "localhost" && host.endsWith(pattern.slice(1));
}

function parseRule(text: string): Parsed<Rule> {
  const refuse = (problem: string): Parsed<Rule> => ({ ok: false, problem });
  if (/^[\da-f.:]+\/\d+$/i.test(text)) return refuse("is a range of addresses: name each address");
  if (text.includes("/")) return refuse(`is a URL, and a grant names a whole host: ${spellingOfUrl(text)}`);
  if (ipaddr.IPv6.isValid(text)) return refuse(`needs brackets: write [${text}] or [${text}]:PORT`);

  const { host: written, port } = split(text);
  if (port !== undefined && (port < 1 || port > 65_535)) return refuse("needs a port from 1 to 65535");
  if (written === "*") return { ok: true, value: { host: "*", port } };
  const wildcard = written.startsWith("*.") ? "*." : "";
  const host = canonicalHost(written.slice(wildcard.length));
  if (host === undefined || (wildcard && isAddress(host))) return refuse(`is not a host: ${FORMS}`);
  // A URL parser reads "8080" and "010.1" as addresses, which is never what their writer meant.
  if (isAddress(host) && !written.startsWith("[") && host !== written) return refuse(`is not a host: ${FORMS}`);
  if (isLoopback(host) && port === undefined) return refuse(`needs a port, as in ${wildcard}${host}:5432`);
  return { ok: true, value: { host: wildcard + host, port } };
}

function spellingOfUrl(text: string): string {
  const url = URL.parse(text.includes("://") ? text : `https://${text}`);
  if (!url?.hostname) return FORMS;
  const usualPort = url.protocol === "http:" ? 80 : url.protocol === "https:" ? 443 : undefined;
  const port = url.port === "" ? usualPort : Number(url.port);
  return `write ${port === undefined ? `${url.hostname}:PORT` : ruleFor({ host: url.hostname, port })}`;
}

function split(rule: string): Rule {
  const [, host = rule, port] = /^(.*):(\d+)$/.exec(rule) ?? [];
  return { host, port: port === undefined ? undefined : Number(port) };
}

function spell({ host, port }: Rule): string {
  return port === undefined ? host : `${host}:${port}`;
}

function portsOf({ port }: Rule): number[] {
  return port === undefined ? WEB_PORTS : [port];
}

/** A connection that a sandbox asked for. It is recorded before it is made, and completed when it closes. */
export const Connection = z.object({
  host: z.string(),
  port: z.number(),
  /** `tunnel` is a CONNECT, whose content Drover cannot see. `tcp` is a relayed port of the host's loopback. */
  protocol: z.enum(["http", "tunnel", "tcp"]),
  at: z.string(),
  /** It cannot have changed anything: its host is fetch-only, or it was never made. */
  isHarmless: z.boolean(),
  /** Why it was not made, and the grant that would allow it. */
  refusal: z.string().optional(),
  /** The rule of that grant, if there is one. */
  missingRule: z.string().optional(),
  /** Why it could not be made, although it was allowed. */
  failure: z.string().optional(),
  method: z.string().optional(),
  /** Without its query, which often holds a key. */
  path: z.string().optional(),
  status: z.number().optional(),
  bytesSent: z.number().optional(),
  bytesReceived: z.number().optional(),
});
export type Connection = z.infer<typeof Connection>;
