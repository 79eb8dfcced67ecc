import { describeCheck, type Evidence } from "../../core/gate/check.ts";
import { setupFrom, workOf } from "../../core/run/machine.ts";
import { describeIntent, TOOL_ARGUMENTS } from "../../core/run/tool-call.ts";
import { describeObstacle } from "../../core/sandbox/obstacles.ts";
import { baselinePrompt } from "../../core/task/prompt.ts";
import { clip, oneLine } from "../../core/text.ts";
import { Witness } from "../gate/witness.ts";
import { findObstacles } from "../obstacles/find.ts";
import { type Blocked, pauseFor } from "../obstacles/pause.ts";
import type { Attempt } from "../step/context.ts";
import { type Effect, Setback } from "../step/effect.ts";
import { runBash } from "../tools/bash.ts";
import type { Workspace } from "../workspace/workspace.ts";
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
      const obstacles = await findObstacles(attempt, {
        command: args.command,
        output: [outcome.stdout, outcome.stderr].join("\n"),
        exitCode: outcome.exitCode,
        hasTests: false,
        connections: attempt.outside.connections,
        repeat: () => probe(attempt, (fork) => runBash(fork, args, attempt.signal)),
      });
      if (await pauseFor(attempt, [{ subject: `The setup command \`${oneLine(args.command)}\``, obstacles }])) {
        attempt.dropChanges("The command failed.");
        return outcome;
      }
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
    const { draft, runtime } = attempt;
    const task = await draft.task();
    const { checks = [] } = task;
    // Also with no service: a machine with no sandbox should stop the run here.
    const blockedServices = await tryServices(attempt);
    const confinement = (draft.state.confinement = await runtime.workspaces.confinement());
    if (blockedServices) return { evidence: [], confinement, notes: blockedServices.obstacles.map(describeObstacle) };
    const needsTools = Object.keys(task.mcp ?? {}).length > 0 && !task.program?.hasRun && !draft.state.mcpTools;
    const mcp = needsTools ? await (await import("../mcp/listing.ts")).recordTools(attempt) : undefined;
    const witness = await Witness.of(attempt);
    const evidence: Evidence[] = [];
    for (const check of checks) {
      const result = await witness.atStart({ check, source: "owner" });
      evidence.push(result.obstacles ? result : requireStarted(result));
    }
    witness.ledger.builtAtMs = Date.now();
    await witness.save();
    const blocked = evidence
      .filter(({ passed }) => !passed)
      .map(({ check, obstacles = [] }) => ({
        subject: `The check \`${describeCheck(check)}\``,
        obstacles,
        isConcealed: witness.conceals({ check, source: "owner" }),
      }));
    if (await pauseFor(attempt, blocked)) return { evidence, confinement, mcp };
    if (evidence.length > 0 && !task.program?.hasRun) await draft.tell(baselinePrompt(evidence));
    const { next } = draft.state;
    draft.state.next = workOf(task, next.type === "baseline" ? next : {});
    return { evidence, confinement, mcp };
  },
};

/** Throws if the task's services do not start, unless the sandbox is the cause and the run has paused for it. */
async function tryServices(attempt: Attempt): Promise<Blocked | undefined> {
  const { services = [] } = await attempt.draft.task();
  const bringUp = (fork: Workspace) => fork.bringUp(services, attempt.signal);
  const { problems } = await attempt.withFork({ tree: attempt.draft.state.baseline, network: true }, bringUp);
  if (problems.length === 0) return undefined;
  const output = problems.join("\n");
  const obstacles = await findObstacles(attempt, {
    command: "",
    output,
    hasTests: false,
    connections: attempt.outside.connections,
    repeat: () => probe(attempt, bringUp),
  });
  const blocked = { subject: "One of the task's services", obstacles };
  if (await pauseFor(attempt, [blocked])) return blocked;
  throw new Setback("fail", `The task's services do not start. ${clip(output, 4000)}`);
}

function probe(attempt: Attempt, use: (fork: Workspace) => Promise<unknown>) {
  return attempt.withFork({ tree: attempt.draft.state.baseline, network: false, isProbe: true }, async (fork) => {
    await use(fork);
    return fork.connections;
  });
}

/** Python exits with 1 when it lacks the runner. */
const NO_RUNNER = /^\S*python[\d.]*: No module named (pytest|tox|nox)$/m;

/** A shell exits with 127 for a program that it cannot find, and 126 for one that it cannot run. */
function requireStarted(evidence: Evidence): Evidence {
  const { check, passed, exitCode, output = "" } = evidence;
  if (passed || (exitCode !== 126 && exitCode !== 127 && (evidence.report || !NO_RUNNER.test(output)))) return evidence;
  throw new Setback(
    "fail",
    `The check \`${describeCheck(check)}\` cannot start (exit code ${exitCode}). Mend the command, or install what it ` +
      `needs in the workspace or on your PATH.\n${clip(output.trim(), 2000)}`,
  );
}
