import { mkdtempSync, rmSync, writeFileSync } from "node:fs";
import { tmpdir } from "node:os";
import { join } from "node:path";
import { execa } from "execa";
import type { Environment } from "../settings/settings.ts";

const TIMEOUT_MS = 20_000;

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
