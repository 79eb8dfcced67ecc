import { type Check, describeCheck, type Evidence, getsHiddenTests } from "../../core/gate/check.ts";
import { describeIntent } from "../../core/run/tool-call.ts";
import { describeObstacle } from "../../core/sandbox/obstacles.ts";
import { baselinePrompt } from "../../core/task/prompt.ts";
import { clip, oneLine } from "../../core/text.ts";
import { BaselineReuse } from "../gate/baseline-reuse.ts";
import { EvidenceCollector } from "../gate/collector.ts";
import { findObstacles } from "../obstacles/find.ts";
import { type BlockedCommand, pauseFor } from "../obstacles/pause.ts";
import type { StepContext } from "../step/context.ts";
import { type Effect, StepFailure } from "../step/effect.ts";
import { BashArguments, runBash } from "../tools/bash.ts";
import type { Workspace } from "../workspace/workspace.ts";
import { completed } from "./tool.ts";

export const SETUP_TIMEOUT_SECONDS = 3600;

/** One of the task's `setup` commands. What it installs is part of the baseline, not the agent's work. */
export const setupEffect: Effect<"setup"> = {
  describe: (intent) => `Setup (${describeIntent(intent)})`,

  async intent({ draft }) {
    const { next } = draft.state;
    const command = (await draft.task()).setup?.[next.type === "setup" ? next.index : 0] ?? "";
    return { tool: "bash", args: { command, timeoutSeconds: SETUP_TIMEOUT_SECONDS } };
  },

  async act(context, intent) {
    const { draft } = context;
    const args = BashArguments.parse(intent.args);
    const outcome = await completed(context, await runBash(await context.files.workspace([]), args, context.signal));
    if (outcome.isError) {
      const obstacles = await findObstacles(context, {
        command: args.command,
        output: [outcome.stdout, outcome.stderr].join("\n"),
        exitCode: outcome.exitCode,
        hasTests: false,
        connections: context.outside.connections,
        repeat: () => probe(context, (copy) => runBash(copy, args, context.signal)),
      });
      if (await pauseFor(context, [{ subject: `The setup command \`${oneLine(args.command)}\``, obstacles }])) {
        context.files.dropChanges("The command failed.");
        return outcome;
      }
      throw new StepFailure(
        "fail",
        `The setup command \`${clip(args.command, 200)}\` failed. Mend it in the task.\n${clip(outcome.text, 4000)}`,
      );
    }
    await context.files.snapshot();
    draft.emit({ type: "setup-done", task: await draft.task(), tree: draft.tree });
    return outcome;
  },
};

/** Runs the owner's checks before any token is spent, so that a task which could never pass stops at once. */
export const baselineEffect: Effect<"baseline"> = {
  describe: () => "The first run of the checks",

  intent: () => Promise.resolve({}),

  async act(context) {
    const { draft } = context;
    const task = await draft.task();
    const { checks = [] } = task;
    // Also with no service: a machine with no sandbox should stop the run here.
    const blockedServices = await tryServices(context);
    const confinement = await context.files.confinement();
    draft.record({ confinement });
    if (blockedServices) return { evidence: [], confinement, notes: blockedServices.obstacles.map(describeObstacle) };
    const needsTools = Object.keys(task.mcp ?? {}).length > 0 && !task.program?.hasRun && !draft.state.mcpTools;
    const mcp = needsTools ? await (await import("../mcp/listing.ts")).recordTools(context) : undefined;
    const collector = await EvidenceCollector.of(context);
    const reuse = await BaselineReuse.of(context, collector);
    const earlier = await reuse?.take();
    const evidence = earlier?.evidence ?? (await runAtStart(collector, checks));
    if (!earlier) reuse?.offer(evidence);
    collector.ledger.builtAtMs = Date.now();
    await collector.save();
    const blocked = evidence
      .filter(({ passed }) => !passed)
      .map(({ check, obstacles = [] }) => ({
        subject: `The check \`${describeCheck(check)}\``,
        obstacles,
        hasHiddenTests: getsHiddenTests(check, "owner", task),
      }));
    if (await pauseFor(context, blocked)) return { evidence, confinement, mcp };
    if (evidence.length > 0 && !task.program?.hasRun) await draft.tell(baselinePrompt(evidence));
    draft.emit({ type: "baseline-done", task });
    return { evidence, reusedFrom: earlier?.runId, confinement, mcp };
  },
};

async function runAtStart(collector: EvidenceCollector, checks: Check[]): Promise<Evidence[]> {
  const evidence: Evidence[] = [];
  for (const check of checks) {
    const result = await collector.atStart(collector.prepare(check, "owner"));
    evidence.push(result.obstacles ? result : requireStarted(result));
  }
  return evidence;
}

/** Throws if the task's services do not start, unless the sandbox is the cause and the run has paused for it. */
async function tryServices(context: StepContext): Promise<BlockedCommand | undefined> {
  const { services = [] } = await context.draft.task();
  const startServices = (copy: Workspace) => copy.startServices(services, context.signal);
  const { problems } = await context.files.withScratchCopy(
    { tree: context.draft.state.baseline, network: true },
    startServices,
  );
  if (problems.length === 0) return undefined;
  const output = problems.join("\n");
  const obstacles = await findObstacles(context, {
    command: "",
    output,
    hasTests: false,
    connections: context.outside.connections,
    repeat: () => probe(context, startServices),
  });
  const blocked = { subject: "One of the task's services", obstacles };
  if (await pauseFor(context, [blocked])) return blocked;
  throw new StepFailure("fail", `The task's services do not start. ${clip(output, 4000)}`);
}

function probe(context: StepContext, use: (copy: Workspace) => Promise<unknown>) {
  return context.files.withScratchCopy(
    { tree: context.draft.state.baseline, network: false, isProbe: true },
    async (copy) => {
      await use(copy);
      return copy.connections;
    },
  );
}

/** Python exits with 1 when it lacks the runner. */
const NO_RUNNER = /^\S*python[\d.]*: No module named (pytest|tox|nox)$/m;

/** A shell exits with 127 for a program that it cannot find, and 126 for one that it cannot run. */
function requireStarted(evidence: Evidence): Evidence {
  const { check, passed, exitCode, output = "" } = evidence;
  if (passed || (exitCode !== 126 && exitCode !== 127 && (evidence.report || !NO_RUNNER.test(output)))) return evidence;
  throw new StepFailure(
    "fail",
    `The check \`${describeCheck(check)}\` cannot start (exit code ${exitCode}). Mend the command, or install what it ` +
      `needs in the workspace or on your PATH.\n${clip(output.trim(), 2000)}`,
  );
}
