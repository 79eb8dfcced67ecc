import { existsSync, mkdtempSync, rmSync, writeFileSync } from "node:fs";
import { tmpdir } from "node:os";
import { isAbsolute, join } from "node:path";
import { execa } from "execa";
import type { Host } from "../../core/sandbox/environment.ts";
import type { Environment } from "../settings/settings.ts";

const IS_MAC = process.platform === "darwin";

const FOLDERS = {
  cache: { xdg: ".cache", mac: "Library/Caches" },
  config: { xdg: ".config", mac: "Library/Application Support" },
  data: { xdg: ".local/share", mac: "Library/Application Support" },
};
const TIMEOUT_MS = 20_000;

/** Where a user's tools keep things. */
export class User {
  readonly variables: Record<string, string | undefined>;

  constructor(readonly host: Host) {
    this.variables = host.variables ?? {};
  }

  home(...path: string[]): string {
    return join(this.host.home, ...path);
  }

  /** A setting's value as an absolute path, if it is one. */
  path(value: unknown): string | undefined {
    if (typeof value !== "string") return undefined;
    const path = value.replace(/^(~|\$\{((env\.)?HOME|user\.home)\})(?=\/|$)/, () => this.host.home);
    return isAbsolute(path) ? join(path, ".") : undefined;
  }

  /** The place that a variable names. */
  named(variable: string): string | undefined {
    return this.path(this.variables[variable]);
  }

  /** For tools that follow the XDG specification on every system. */
  xdg(kind: keyof typeof FOLDERS, ...path: string[]): string {
    return join(this.named(`XDG_${kind.toUpperCase()}_HOME`) ?? this.home(FOLDERS[kind].xdg), ...path);
  }

  /** For tools that follow it everywhere but on macOS. */
  native(kind: keyof typeof FOLDERS, ...path: string[]): string {
    return IS_MAC ? this.home(FOLDERS[kind].mac, ...path) : this.xdg(kind, ...path);
  }

  hasProgram(name: string): boolean {
    return this.searchPath.some((folder) => existsSync(join(folder, name)));
  }

  get searchPath(): string[] {
    return this.host.path.split(":").filter(isAbsolute);
  }
}

/** Asks the user's own package clients about their settings, outside the project, whose settings must not count. */
export class PackageClients {
  constructor(private readonly env: Environment) {}

  /** What a command prints in a folder with only these files. Empty if there is no such program. */
  async ask(command: string[], files: Record<string, string> = {}): Promise<string> {
    const [program = "", ...args] = command;
    const cwd = mkdtempSync(join(tmpdir(), "drover-ask-"));
    try {
      for (const [name, text] of Object.entries(files)) writeFileSync(join(cwd, name), text);
      const env = { ...this.env, COREPACK_ENABLE_NETWORK: "0" };
      const options = { cwd, env, extendEnv: false, stdin: "ignore", timeout: TIMEOUT_MS, reject: false } as const;
      return (await execa(program, args, options)).stdout ?? "";
    } finally {
      rmSync(cwd, { recursive: true, force: true });
    }
  }

  /** A page of the user's registry, or nothing. curl has their proxy and their certificates. */
  get(url: string): Promise<string> {
    return this.ask(["curl", "--silent", "--fail", "--location", "--max-time", "10", "--url", url]);
  }
}
