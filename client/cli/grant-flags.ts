import { resolve } from "node:path";
import type { Command, OptionValues } from "@commander-js/extra-typings";
import { UsageError } from "../../core/errors.ts";
import type { MoreGrants } from "../../core/sandbox/grants.ts";
import type { Terminal } from "../display/terminal.ts";
import { repeatable } from "./arguments.ts";

export function withGrantFlags<Args extends unknown[], Flags extends OptionValues>(command: Command<Args, Flags>) {
  return command
    .option("--allow-host <host>", "a HOST or HOST:PORT that commands may reach (repeatable)", repeatable)
    .option("--registries", "let commands fetch from the registries that your own package clients use")
    .option("--read <path>", "a file or folder outside the project that commands may read (repeatable)", repeatable)
    .option("--env <name>", "a variable of this shell that commands get (repeatable)", repeatable);
}

type GrantFlags = ReturnType<ReturnType<typeof withGrantFlags<[], {}>>["opts"]>;

/** `project` is the folder whose registries are meant. */
export async function grantsFrom(terminal: Terminal, flags: GrantFlags, project: string): Promise<MoreGrants> {
  return {
    network: flags.allowHost,
    fetchOnly: flags.registries && (await registriesOf(terminal, project)),
    read: flags.read?.map(hostPath),
    env: flags.env,
  };
}

function hostPath(path: string): string {
  // An unset variable in a script must not come to mean the current folder.
  if (path === "") throw new UsageError("--read needs a path.");
  return /^~(\/|$)/.test(path) ? path : resolve(path);
}

async function registriesOf(terminal: Terminal, project: string): Promise<string[]> {
  terminal.status("asking your package clients for their registries");
  const hosts = await (await import("../../store/ecosystems/host-rules.ts")).registryHosts(project);
  terminal.status(undefined);
  showRegistries(terminal, hosts);
  return hosts;
}

export function showRegistries(terminal: Terminal, hosts: string[]): void {
  const none = "--registries found none: the project uses no package client that is installed here.";
  terminal.notice(hosts.length > 0 ? ["dim", `Registries, as fetch-only: ${hosts.join(", ")}`] : ["yellow", none]);
}
