import { RUN_ARGUMENTS as ARGUMENTS, type RunArguments, type RunToolName } from "../../../core/run/other-runs.ts";
import { toolAnswer, type ToolOutcome } from "../../../core/run/tool-call.ts";
import { plural } from "../../../core/text.ts";
import { combine } from "../../../store/moves/combine.ts";
import { comparisonFrom, patchText } from "../../../store/trace/comparison.ts";
import { positionAt } from "../../../store/trace/steps.ts";
import { Attempt } from "../../step/context.ts";
import type { Tool } from "../../step/tool.ts";
import { runBash } from "../../tools/bash.ts";
import { refusableTool as tool } from "../refusable.ts";
import { targetOf } from "./access.ts";
import { fork, handOff, merge } from "./branch.ts";
import { approve, cancelStarted, control, discard } from "./control.ts";
import { answer, awaitRuns, observe, viewOf } from "./observe.ts";

/** A meta-agent's effects on other runs. `control` fills in `by`. */
export const RUN_TOOLS: Record<RunToolName, Tool> = {
  observe_runs: tool(ARGUMENTS.observe_runs, observe),
  await_runs: tool(ARGUMENTS.await_runs, awaitRuns),
  exec_run: tool(ARGUMENTS.exec_run, exec),

  diff_run: tool(ARGUMENTS.diff_run, async (attempt, { run }) => {
    const { store } = attempt.runtime;
    const head = await targetOf(attempt, run);
    const patch = await patchText(store, await comparisonFrom(store, head, head.state.baseline));
    return toolAnswer(patch, patch);
  }),

  compare_runs: tool(ARGUMENTS.compare_runs, async (attempt, { run, other }) => {
    const sides = [await targetOf(attempt, run), await targetOf(attempt, other)] as const;
    const { conflicts, combined } = await combine(attempt.runtime.store, ...sides);
    return answer(`${plural(conflicts.length, "conflict")}.`, { conflicts, combined });
  }),

  hold_run: tool(ARGUMENTS.hold_run, (attempt, { run, rules }) =>
    control(attempt, run, { type: "rules", rules, by: "" }),
  ),
  approve_run: tool(ARGUMENTS.approve_run, approve),
  deny_run: tool(ARGUMENTS.deny_run, (attempt, { run, ...rest }) =>
    control(attempt, run, { type: "deny", ...rest, by: "" }),
  ),
  steer_run: tool(ARGUMENTS.steer_run, (attempt, { run, ...rest }) =>
    control(attempt, run, { type: "steer", ...rest }),
  ),
  pause_run: tool(ARGUMENTS.pause_run, (attempt, { run }) => control(attempt, run, { type: "pause" })),
  resume_run: tool(ARGUMENTS.resume_run, (attempt, { run }) => control(attempt, run, { type: "resume" })),
  revert_run: tool(ARGUMENTS.revert_run, (attempt, { run, to }) => control(attempt, run, { type: "revert", to })),
  discard_run: tool(ARGUMENTS.discard_run, async (attempt, { run }) => {
    const view = await viewOf(attempt, await discard(attempt, run));
    return answer(`${run} is ${view.status}.`, view);
  }),

  fork_run: { ...tool(ARGUMENTS.fork_run, fork), compensate: cancelStarted },
  hand_off_run: { ...tool(ARGUMENTS.hand_off_run, handOff), compensate: cancelStarted },
  merge_runs: { ...tool(ARGUMENTS.merge_runs, merge), compensate: cancelStarted },
};

/** In the other run's own sandbox, with that step's services up, as `drover exec` does. */
async function exec(attempt: Attempt, { run: id, at, ...command }: RunArguments<"exec_run">): Promise<ToolOutcome> {
  const { runtime, signal } = attempt;
  const { run } = await targetOf(attempt, id);
  const there = new Attempt(runtime, await positionAt(runtime.store, run, at), { signal });
  const { tree, state } = there.draft;
  const services = state.next.type === "setup" ? [] : await there.draft.services();
  return there.withFork({ tree, network: false }, async (workspace) => {
    const { problems } = await workspace.bringUp(services, signal);
    attempt.notes.push(...problems);
    return runBash(workspace, command, signal);
  });
}
