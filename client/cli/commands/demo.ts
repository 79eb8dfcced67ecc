import { cp, mkdtemp } from "node:fs/promises";
import { tmpdir } from "node:os";
import { join } from "node:path";
import { shortId } from "../../../core/text.ts";
import { currentBuild } from "../../stack/build.ts";
import { loadTask } from "../../tasks/load.ts";
import { follow } from "../follow.ts";
import type { Invocation } from "../invocation.ts";

/** An agent that lies is turned back, and then a fork tries another fix from the step before its edit. */
export async function demo({ drover, terminal }: Invocation): Promise<number> {
  const example = join(currentBuild().dist, "../examples/demo");
  const workspace = await mkdtemp(join(tmpdir(), "drover-demo-"));
  await cp(join(example, "project"), workspace, { recursive: true });
  const narrate = (text: string) => terminal.line(["magenta", text]);

  narrate(
    "The model in this demo is scripted. Everything else is real: the sandbox, the tests, the gate and the forks.",
  );
  narrate(`The agent has a date parser with a failing test, in ${workspace}. First it will lie.\n`);
  const run = await drover.start(await loadTask(join(example, "task.yaml")), { workspace });
  const exitCode = await follow(terminal, [run], { from: 0 });
  if (exitCode !== 0) return exitCode;

  let at = 0;
  for await (const step of run.steps()) if (step.kind === "tool" && step.intent.tool === "commit_plan") at = step.seq;
  narrate(
    `\nAny step can be forked. This is \`drover fork ${shortId(run.id)}@${at} --steer "..."\`, from before the edit:\n`,
  );
  const steer = "Do not do the arithmetic by hand.";
  const branches = await run.fork({ at, steer, model: `script:${join(example, "fork.yaml")}` });
  const forkExitCode = await follow(terminal.withoutJson(), branches, { from: at + 1 });
  narrate("\nThere are now two verified fixes to choose from, and the project's own files have not changed.");
  if (process.env.npm_lifecycle_event === "start")
    narrate("In this clone, `npm link` puts the `drover` command on your PATH.");
  return forkExitCode;
}
