import { join } from "node:path";
import { z } from "zod";
import { parseJson } from "../../core/json.ts";
import type { Settings } from "../../store/settings/settings.ts";
import { currentBuild } from "./build.ts";
import { excerpt } from "./logs.ts";
import { backgroundEnvironment } from "./settings.ts";

const sandboxSchema = z.discriminatedUnion("ok", [
  z.object({
    ok: z.literal(true),
    backend: z.string(),
    mechanisms: z.array(z.string()).default([]),
    landlockAbi: z.number().optional(),
    /** A line for each guarantee, with what enforces it. */
    enforced: z.array(z.string()).default([]),
    /** Why the faster back end does not work here, and the cure. */
    faster: z.string().optional(),
  }),
  z.object({ ok: z.literal(false), problem: z.string() }),
]);
export type SandboxStatus = z.infer<typeof sandboxSchema>;

export function describeSandbox(sandbox: SandboxStatus): string {
  if (!sandbox.ok) return sandbox.problem;
  const withVersion = (name: string) => (name === "landlock" ? `Landlock ABI ${sandbox.landlockAbi}` : name);
  return `${sandbox.backend} back end, confined by ${sandbox.mechanisms.map(withVersion).join(", ")}`;
}

/** Asks the worker's own code, in the worker's environment, whether it can confine a command. */
export async function probeSandbox(settings: Settings): Promise<SandboxStatus> {
  const { execa } = await import("execa");
  const { node, dist } = currentBuild();
  const result = await execa(node, [join(dist, "worker.js"), "--probe"], {
    cwd: "/",
    env: backgroundEnvironment(settings),
    extendEnv: false,
    stdin: "ignore",
    reject: false,
    timeout: 60_000,
  });
  const answer = sandboxSchema.safeParse(parseJson(result.stdout));
  if (answer.success) return answer.data;
  const output = excerpt(result.stderr || (result.shortMessage ?? result.stdout));
  return { ok: false, problem: `The sandbox probe gave no answer. Build or install Drover again.${output}` };
}
