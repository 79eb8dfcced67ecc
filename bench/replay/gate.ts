import { join } from "node:path";
import { execa } from "execa";
import { z } from "zod";
import { CHECKOUT } from "../bench.ts";
import type { Commit, Copy } from "./copy.ts";
import type { GateResult } from "./row.ts";

const CLI = join(CHECKOUT, "dist/client/cli/main.js");
/** In such a project the first run after a checkout compiles, and so is not warm. */
const COMPILED = /(^|\/)(Cargo\.toml|go\.mod|pom\.xml|build\.gradle(\.kts)?|tsconfig\.json)$/m;

const CheckResult = z.object({
  actual: z.string().optional(),
  notes: z.array(z.string()).default([]),
  tests: z.object({}).optional(),
  hasControl: z.boolean().default(false),
});

const CheckedRun = z.object({
  id: z.string(),
  status: z.string(),
  summary: z.string().nullish(),
  verdict: z.object({ summary: z.string(), checks: z.array(CheckResult) }).nullish(),
});

/** Puts commits through the real `drover check` command, each beside a timed run of the suite on the host. */
export class Gate {
  #hasRun = false;

  constructor(
    private readonly copy: Copy,
    private readonly check: string,
    private readonly env: NodeJS.ProcessEnv,
  ) {}

  async startStack(): Promise<void> {
    await execa(process.execPath, [CLI, "up"], { env: this.env, extendEnv: false });
  }

  async judge({ id, parent }: Commit): Promise<GateResult> {
    const { copy, check, env } = this;
    await copy.checkOut(id);
    await copy.git(["update-ref", "--no-deref", "HEAD", id]);
    if (!this.#hasRun || COMPILED.test(await copy.git(["ls-files"]))) await copy.run(check);
    this.#hasRun = true;
    const { durationMs: hostMs } = await copy.run(check);
    await copy.removeLitter();

    const args = [CLI, "check", "--base", parent, "--check", check, "--json"];
    const options = { cwd: copy.folder, env, extendEnv: false, stdin: "ignore", reject: false } as const;
    const { stdout, stderr, durationMs } = await execa(process.execPath, args, options);
    const times = { gateMs: Math.round(durationMs), hostMs: Math.round(hostMs) };
    const run = parseRun(stdout);
    if (!run)
      return { status: "error", summary: `${stdout}\n${stderr}`.trim(), hasNames: false, hasControl: false, ...times };
    const result = run.verdict?.checks[0];
    return {
      status: run.status,
      runId: run.id,
      summary: [run.verdict?.summary ?? run.summary, result?.actual, ...(result?.notes ?? [])]
        .filter(Boolean)
        .join("\n"),
      hasNames: result?.tests !== undefined,
      hasControl: result?.hasControl ?? false,
      ...times,
    };
  }
}

function parseRun(stdout: string): z.infer<typeof CheckedRun> | undefined {
  try {
    return CheckedRun.parse(JSON.parse(stdout));
  } catch {
    return undefined;
  }
}
