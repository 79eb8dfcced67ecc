import { mkdtemp, rm, writeFile } from "node:fs/promises";
import { tmpdir } from "node:os";
import { join } from "node:path";
import type { Script } from "../../core/model/script.ts";
import type { Task } from "../../core/task/task.ts";
import type { Run } from "../../store/trace/runs.ts";
import type { ClientContext } from "../context.ts";
import { type StartOptions, startRun } from "./start.ts";

const ONLY_FINISH: Script = { turns: [{ calls: [{ tool: "finish", args: { summary: "Ran the checks." } }] }] };

/** A run whose agent does nothing has the gate judge a folder as it is. The task is whole: it gets no defaults. */
export async function startCheckRun(context: ClientContext, task: Task, options: StartOptions): Promise<Run> {
  const folder = await mkdtemp(join(tmpdir(), "drover-"));
  try {
    const script = join(folder, "finish.json");
    await writeFile(script, JSON.stringify(ONLY_FINISH));
    const idle = { ...task, model: `script:${script}`, limits: { ...task.limits, attempts: 1 } };
    return await startRun(context, idle, options, "none");
  } finally {
    await rm(folder, { recursive: true });
  }
}
