import { lookup } from "node:dns/promises";
import { canonicalHost, type Destination, isAddress, isPublicAddress, ruleFor } from "../../core/sandbox/hosts.ts";
import { destinationOf } from "../../core/task/mcp.ts";
import type { BaseView } from "../git/base-view.ts";
import type { Environment } from "../settings/settings.ts";

/** The rules that a name needs besides its own: one for each private address that it leads to. */
export async function privateAddressRules({ host, port }: Destination): Promise<string[]> {
  if (host === "localhost" || isAddress(host)) return [];
  // Behind a company's proxy, outside names often do not resolve at all.
  const answers = await lookup(host, { all: true }).catch(() => []);
  const addresses = answers.flatMap(({ address }) => canonicalHost(address) ?? []);
  return addresses.filter((address) => !isPublicAddress(address)).map((address) => ruleFor({ host: address, port }));
}

/**
 * The rules for `grants.fetchOnly` that allow the package registries of the project in this folder, as the user's own
 * clients are set to use them. A mirror's private addresses are among them.
 */
export async function registryHosts(folder = ".", env: Environment = process.env, view?: BaseView): Promise<string[]> {
  const urls = await (await import("./environment.ts")).userRegistries(folder, env, view);
  const destinations = urls.filter((url) => URL.canParse(url)).map(destinationOf);
  const addresses = await Promise.all(destinations.map(privateAddressRules));
  return [...new Set([...destinations.map(ruleFor), ...addresses.flat()])];
}
