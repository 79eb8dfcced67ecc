import { describeCheck, type Evidence } from "../../core/check.ts";
import { setupFrom, workOf } from "../../core/progress.ts";
import { baselinePrompt } from "../../core/prompt.ts";
import { clip } from "../../core/text.ts";
import { describeIntent, TOOL_ARGUMENTS } from "../../core/tools.ts";
import { Witness } from "../gate/witness.ts";
import { runBash } from "../tools/bash.ts";
import { type Effect, Setback } from "./effect.ts";
import { completed } from "./tool.ts";

const SETUP_TIMEOUT_SECONDS = 3600;

/** One of the task's `setup` commands. What it installs is part of the baseline, not the agent's work. */
export const setupEffect: Effect<"setup"> = {
  kind: "setup",
  describe: (intent) => `Setup (${describeIntent(intent)})`,

  async intent({ draft }) {
    const command = (await draft.task()).setup?.[indexOf(draft.state.next)] ?? "";
    return { tool: "bash", args: { command, timeoutSeconds: SETUP_TIMEOUT_SECONDS } };
  },

  async act(attempt, intent) {
    const { draft } = attempt;
    const args = TOOL_ARGUMENTS.bash.parse(intent.args);
    const outcome = await completed(attempt, await runBash(await attempt.workspace([]), args, attempt.signal));
    if (outcome.isError) {
      throw new Setback(
        "fail",
        `The setup command \`${clip(args.command, 200)}\` failed. Mend it in the task.\n${clip(outcome.text, 4000)}`,
      );
    }
    await attempt.snapshot();
    draft.state.baseline = draft.tree;
    draft.state.next = setupFrom(await draft.task(), indexOf(draft.state.next) + 1);
    return outcome;
  },
};

function indexOf(next: { type: string; index?: number }): number {
  return next.index ?? 0;
}

/** Runs the owner's checks before any token is spent, so that a task which could never pass stops at once. */
export const baselineEffect: Effect<"baseline"> = {
  kind: "baseline",
  describe: () => "The first run of the checks",

  intent: () => Promise.resolve({}),

  async act(attempt) {
    const { draft, runtime, signal } = attempt;
    const task = await draft.task();
    const { checks = [], services = [] } = task;
    // Also with no service: a machine with no sandbox should stop the run here.
    const { problems } = await attempt.withFork({ tree: draft.state.baseline, network: true }, (fork) =>
      fork.bringUp(services, signal),
    );
    if (problems.length > 0)
      throw new Setback("fail", `The task's services do not start. ${clip(problems.join("\n"), 4000)}`);
    const needsTools = Object.keys(task.mcp ?? {}).length > 0 && !task.program?.hasRun && !draft.state.mcpTools;
    const mcp = needsTools ? await (await import("../mcp/listing.ts")).recordTools(attempt) : undefined;
    const witness = await Witness.of(attempt);
    const evidence: Evidence[] = [];
    for (const check of checks) evidence.push(requireStarted(await witness.atStart({ check, source: "owner" })));
    witness.ledger.builtAtMs = Date.now();
    await witness.save();
    if (evidence.length > 0 && !task.program?.hasRun) await draft.tell(baselinePrompt(evidence));
    const { next } = draft.state;
    draft.state.next = workOf(task, next.type === "baseline" ? next : {});
    const confinement = (draft.state.confinement = await runtime.workspaces.confinement());
    return { evidence, confinement, mcp };
  },
};

/** A shell exits with 127 for a program that it cannot find, and 126 for one that it cannot run. */
function requireStarted(evidence: Evidence): Evidence {
  const { check, passed, exitCode, output = "" } = evidence;
  if (passed || (exitCode !== 126 && exitCode !== 127)) return evidence;
  throw new Setback(
    "fail",
    `The check \`${describeCheck(check)}\` cannot start (exit code ${exitCode}). Mend the command, or install what it ` +
      `needs in the workspace or on your PATH.\n${clip(output.trim(), 2000)}`,
  );
}
