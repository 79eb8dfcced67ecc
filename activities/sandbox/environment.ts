import { outletPorts } from "./outlet.ts";
import type { Plan } from "./plan.ts";
import { mayRead, type Policy } from "./policy.ts";
import type { Outlet, SandboxSpec } from "./types.ts";

/** Nobody is there to answer a question or to page through output. */
export const QUIET_TOOLS = {
  TERM: "dumb",
  NO_COLOR: "1",
  PAGER: "cat",
  GIT_EDITOR: "true",
  GIT_TERMINAL_PROMPT: "0",
  // Else `npm test` asks the registry for news, which counts as an outside action wherever that host is granted.
  npm_config_update_notifier: "false",
};

const FIXED = { USER: "agent", LOGNAME: "agent", LANG: "C.UTF-8", ...QUIET_TOOLS };

const CERTIFICATE_VARIABLES = [
  "SSL_CERT_FILE",
  "SSL_CERT_DIR",
  "NODE_EXTRA_CA_CERTS",
  "REQUESTS_CA_BUNDLE",
  "CURL_CA_BUNDLE",
];

interface Sources {
  spec: SandboxSpec;
  plan: Plan;
  policy: Policy;
  /** Further addresses at which its commands may find their own listeners. */
  ownAddresses: string[];
}

/** The variables that every command of a sandbox starts with. */
export function environmentOf(sources: Sources): Record<string, string> {
  const { spec, plan, policy } = sources;
  const entries = [...plan.pathEntries, "/usr/local/bin", "/usr/bin", "/bin", `${plan.variables.HOME}/.local/bin`];
  const PATH = [...new Set(entries.filter((entry) => entry !== ""))].join(":");
  const network = spec.outlet && networkVariables(spec.outlet, sources);
  return { ...FIXED, ...plan.variables, ...policy.environment, ...network, PATH };
}

function networkVariables(outlet: Outlet, { plan, policy, ownAddresses }: Sources): Record<string, string> {
  const proxy = `http://127.0.0.1:${outletPorts(outlet)[0]}`;
  const direct = ["localhost", "127.0.0.1", "::1", "0.0.0.0", ...ownAddresses].join(",");
  const variables = { HTTP_PROXY: proxy, HTTPS_PROXY: proxy, NO_PROXY: direct };
  const lowerCase = { http_proxy: proxy, https_proxy: proxy, no_proxy: direct };
  // The rest slows the start of Node, and is of no use with no host to reach.
  if (!outlet.hasGrantedHosts) return { ...variables, ...lowerCase };
  const certificates = CERTIFICATE_VARIABLES.flatMap((name): [string, string][] => {
    const path = process.env[name];
    return path?.startsWith("/") && mayRead(policy, path) ? [[name, path]] : [];
  });
  const node = { NODE_USE_ENV_PROXY: "1", NODE_OPTIONS: `--require "${plan.fetchPreload.replace(/["\\]/g, "\\$&")}"` };
  return { ...variables, ...lowerCase, ...Object.fromEntries(certificates), ...node };
}
