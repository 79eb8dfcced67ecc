import { HOME, PROXY_PORT, resolveEnvironment, TMPDIR, WORKSPACE } from "../../core/sandbox/environment.ts";
import { gitVariables } from "./git.ts";
import { egressPorts } from "./outlet.ts";
import type { Plan } from "./plan.ts";
import { mayRead, type ReadPolicy } from "./policy.ts";
import type { EgressHandler, SandboxSpec } from "./types.ts";

/** Nobody is there to answer a question or to page through output. */
export const QUIET_TOOLS = {
  // Suites that test their own colours or cursor fail under "dumb". Every system has an entry for this one.
  TERM: "xterm-256color",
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
  policy: ReadPolicy;
  /** Further addresses at which its commands may find their own listeners. */
  ownAddresses: string[];
}

/** The variables that every command of a sandbox starts with. */
export function environmentOf(sources: Sources): Record<string, string> {
  const { spec, plan, policy } = sources;
  const { HOME: home, TMPDIR: tmp } = plan.variables;
  const own = projectVariables(spec, { home, tmp, workspace: plan.workspace, proxyPort: egressPorts(spec.egress)[0] });
  const entries = [...own.path, ...plan.pathEntries, "/usr/local/bin", "/usr/bin", "/bin", `${home}/.local/bin`];
  const PATH = [...new Set(entries.filter((entry) => entry !== ""))].join(":");
  const network = spec.egress && networkVariables(spec.egress, sources);
  const variables = {
    ...FIXED,
    ...gitVariables(home),
    ...plan.variables,
    ...policy.environment,
    ...own.variables,
    ...network,
    PATH,
  };
  const nodeOptions = [own.variables.NODE_OPTIONS, network?.NODE_OPTIONS].filter(Boolean).join(" ");
  return nodeOptions === "" ? variables : { ...variables, NODE_OPTIONS: nodeOptions };
}

/** What the project's ecosystems ask for, in a sandbox that has its folders at these paths. */
export function projectVariables(
  { environment, egress, files }: SandboxSpec,
  places: { home: string; workspace: string; tmp: string; proxyPort: number | undefined },
): ReturnType<typeof resolveEnvironment> {
  const network = egress?.hasGrantedHosts ? "online" : "offline";
  return resolveEnvironment(environment, {
    conditions: files.type === "directory" ? [network, "relocated"] : [network],
    places: {
      [HOME]: places.home,
      [WORKSPACE]: places.workspace,
      [TMPDIR]: places.tmp,
      [PROXY_PORT]: String(places.proxyPort ?? 0),
    },
  });
}

function networkVariables(egress: EgressHandler, { plan, policy, ownAddresses }: Sources): Record<string, string> {
  const proxy = `http://127.0.0.1:${egressPorts(egress)[0]}`;
  const direct = ["localhost", "127.0.0.1", "::1", "0.0.0.0", ...ownAddresses].join(",");
  const variables = { HTTP_PROXY: proxy, HTTPS_PROXY: proxy, NO_PROXY: direct };
  const lowerCase = { http_proxy: proxy, https_proxy: proxy, no_proxy: direct };
  // The rest slows the start of Node, and is of no use with no host to reach.
  if (!egress.hasGrantedHosts) return { ...variables, ...lowerCase };
  const certificates = CERTIFICATE_VARIABLES.flatMap((name): [string, string][] => {
    const path = process.env[name];
    return path?.startsWith("/") && mayRead(policy, path) ? [[name, path]] : [];
  });
  const node = { NODE_USE_ENV_PROXY: "1", NODE_OPTIONS: `--require "${plan.fetchPreload.replace(/["\\]/g, "\\$&")}"` };
  return { ...variables, ...lowerCase, ...Object.fromEntries(certificates), ...node };
}
