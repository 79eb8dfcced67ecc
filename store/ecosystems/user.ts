import { existsSync } from "node:fs";
import { isAbsolute, join } from "node:path";
import type { Host } from "../../core/sandbox/environment.ts";

const IS_MAC = process.platform === "darwin";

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

const FOLDERS = {
  cache: { xdg: ".cache", mac: "Library/Caches" },
  config: { xdg: ".config", mac: "Library/Application Support" },
  data: { xdg: ".local/share", mac: "Library/Application Support" },
};
