import { networkInterfaces } from "node:os";
import {
  allows,
  canonicalHost,
  closeness,
  type Destination,
  hostsMeantBy,
  isAddress,
  isLoopback,
  isPublicAddress,
  reaches,
  ruleFor,
} from "../../core/sandbox/hosts.ts";
import { grantFlags } from "../../core/sandbox/obstacles.ts";
import type { ConnectionRequest, Dialer } from "./dialer.ts";

/** Queries that happen to be sent as a POST: npm's audit, which is part of every install, and git's fetch. */
const READING_POST = /\/-\/npm\/v1\/security\/(advisories\/bulk|audits\/quick)$|\/git-upload-pack$/;

/** Decides where a sandbox may go. It makes no connection. */
export class NetworkPolicy {
  private readonly rules: string[];

  constructor(
    private readonly options: Pick<EgressOptions, "network" | "fetchOnly" | "forbidden">,
    private readonly dialer: Pick<Dialer, "resolve">,
  ) {
    this.rules = [...options.network, ...options.fetchOnly];
  }

  /** What can be told without resolving: a lookup alone would carry a name of the agent's choice outside. */
  refusalOf(destination: Destination): Refusal | undefined {
    const { host, port } = destination;
    if (this.ownHostsOn(port).some((own) => isSameMachine(own, host))) return ownServer(destination);
    if (reaches(this.rules, destination)) return undefined;
    return notGranted(destination, `${host}:${port} is not among the task's network grants.`);
  }

  /** The closer rule decides, so `api.example.com` in `network` is an exception to a fetch-only `*.example.com`. */
  isHarmless({ host, port, protocol, method, path = "" }: ConnectionRequest): boolean {
    const { fetchOnly, network } = this.options;
    const isFetchOnly = hostsMeantBy(host).every(
      (each) => closeness(fetchOnly, { host: each, port }) >= closeness(network, { host: each, port }),
    );
    const isReading = method === "GET" || method === "HEAD" || (method === "POST" && READING_POST.test(path));
    return isFetchOnly && (protocol !== "http" || isReading);
  }

  async resolve(host: string): Promise<string[]> {
    if (host === "localhost" || isAddress(host)) return hostsMeantBy(host);
    return (await this.dialer.resolve(host)).flatMap((address) => canonicalHost(address) ?? []);
  }

  /** Those of a granted host's addresses that may be dialled. Throws a `Refusal` if there is none. */
  async screen(destination: Destination, addresses: string[]): Promise<string[]> {
    const { host, port } = destination;
    const own = (await Promise.all(this.ownHostsOn(port).map((each) => this.resolve(each)))).flat();
    if (addresses.some((address) => own.some((each) => isSameMachine(each, address)))) {
      throw ownServer(destination);
    }
    const open = addresses.filter((address) => isPublicAddress(address) || allows(this.rules, { host: address, port }));
    const [first] = addresses;
    if (open.length > 0 || first === undefined) return open;
    throw notGranted(
      { host: first, port },
      `${host} leads to ${first}, which is not a public address and so needs a grant of its own.`,
    );
  }

  ownHostsOn(port: number): string[] {
    return this.options.forbidden.filter((own) => own.port === port).map(({ host }) => canonicalHost(host) ?? host);
  }
}

function isSameMachine(a: string, b: string): boolean {
  return a === b || (isThisMachine(a) && isThisMachine(b));
}

function isThisMachine(host: string): boolean {
  if (isLoopback(host) || host === "0.0.0.0" || host === "[::]") return true;
  return Object.values(networkInterfaces()).some((all) => all?.some(({ address }) => canonicalHost(address) === host));
}

function ownServer({ host, port }: Destination): Refusal {
  return new Refusal(`${host}:${port} is one of Drover's own servers, which no grant can open.`);
}

function notGranted(destination: Destination, cause: string): Refusal {
  const missingRule = ruleFor(destination);
  const flag = grantFlags({ network: [missingRule] });
  return new Refusal(`${cause} The task's owner can allow it with ${flag}, or under grants.network.`, { missingRule });
}

export interface EgressOptions {
  /** Rules that have been through `HostRule`. */
  network: string[];
  /** These are granted too. */
  fetchOnly: string[];
  /** Drover's own servers, which are refused under any name or address. */
  forbidden: { host: string; port: number }[];
  /** Where HTTPS_PROXY, HTTP_PROXY and NO_PROXY are read. Default: the worker's environment. */
  env?: NodeJS.ProcessEnv;
  /** Default: the machine's own. */
  dialer?: Dialer;
}

/** Drover will not make a connection. Any other error means that it could not. */
export class Refusal extends Error {
  override name = "Refusal";
  /** The rule that would allow it. */
  readonly missingRule: string | undefined;

  constructor(message: string, options: ErrorOptions & { missingRule?: string } = {}) {
    super(message, options);
    this.missingRule = options.missingRule;
  }
}
