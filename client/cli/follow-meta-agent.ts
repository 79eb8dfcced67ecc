import { z } from "zod";
import type { Step } from "../../core/run/step.ts";
import { oneLine, shortId } from "../../core/text.ts";
import { showStep } from "../display/step.ts";
import type { Terminal } from "../display/terminal.ts";
import type { RunHandle } from "../sdk/run-handle.ts";
import { detached } from "./follow.ts";
import { interruption, type Invocation } from "./invocation.ts";

/** Effects that only look, and would drown the rest. */
const QUIET = new Set(["observe_runs", "diff_run", "compare_runs"]);
const STARTS_RUNS = new Set(["spawn", "fork_run", "hand_off_run", "merge_runs"]);
const Subject = z.object({ run: z.string().optional(), at: z.number().optional() });

interface MetaAgentView<Output> {
  detach?: boolean;
  /** Their steps are shown too, and those of the runs that take their place. */
  agents?: RunHandle[];
  /** Does what is left to do, and says whether the command has succeeded. */
  conclude: (output: Output) => boolean | Promise<boolean>;
  show: (output: Output) => void | Promise<void>;
}

/** Shows a meta-agent live, and then its result. The JSON is the meta-agent's run. Returns the exit code. */
export async function followMetaAgent<Output>(
  invocation: Invocation,
  meta: RunHandle,
  view: MetaAgentView<Output>,
): Promise<number> {
  const { terminal } = invocation;
  using interrupt = interruption();
  if (!view.detach) await watch(invocation, meta, { agents: view.agents, signal: interrupt.signal });
  const info = await meta.info();
  const id = shortId(meta.id);
  if (view.detach || interrupt.signal.aborted) {
    await terminal.result(info, () => terminal.line(meta.id));
    return detached(terminal, id, view);
  }
  // The gate has checked it against the meta-agent's schema.
  const output = info.output as Output | undefined;
  const hasSucceeded = output !== undefined && (await view.conclude(output));
  await terminal.result(info, async () => {
    if (output === undefined)
      return terminal.line(["red", `${info.name} ${id} is ${info.status}`], `: ${info.summary}`);
    terminal.line();
    await view.show(output);
  });
  return hasSucceeded ? 0 : 1;
}

async function watch(
  { drover, terminal }: Invocation,
  meta: RunHandle,
  { agents, signal }: { agents?: RunHandle[]; signal: AbortSignal },
): Promise<void> {
  const over = new AbortController();
  const watchers: Promise<void>[] = [];
  const watchRun = async (run: RunHandle, isShownWhole: boolean) => {
    const { relation, parent } = await run.info();
    const from = relation === "fork" && parent ? parent.seq + 1 : 0;
    for await (const step of run.steps({ from, until: "ended", signal: over.signal })) {
      // What waits for a person is always shown, or the command would seem to hang.
      if (isShownWhole || step.kind === "hold" || step.kind === "pause")
        showStep(terminal, step, { prefix: shortId(run.id) });
      await watchStarted(step, false);
    }
  };
  const watchStarted = async (step: Step, isShownWhole: boolean) => {
    if (step.kind !== "tool" || !STARTS_RUNS.has(step.intent.tool)) return;
    for (const id of [step.outcome.value].flat())
      if (typeof id === "string") watchers.push(watchRun(await drover.get(id), isShownWhole));
  };
  for (const agent of agents ?? []) watchers.push(watchRun(agent, true));
  try {
    for await (const step of meta.steps({ signal, onWaiting: () => terminal.status("watching") })) {
      if (step.kind === "hold") showStep(terminal, step);
      if (step.kind === "tool" && !QUIET.has(step.intent.tool)) showEffect(terminal, step);
      await watchStarted(step, agents !== undefined);
    }
  } finally {
    over.abort();
    for (const watcher of watchers) await watcher;
  }
}

function showEffect(terminal: Terminal, { intent, outcome }: Step & { kind: "tool" }): void {
  const { run, at } = Subject.safeParse(intent.args).data ?? {};
  const subject = run === undefined ? "" : ` ${shortId(run)}${at === undefined ? "" : `@${at}`}`;
  const verb = intent.tool.replace(/_runs?$/, "").replace("_", " ");
  terminal.line(["magenta", `${verb}${subject}`], `  ${oneLine(outcome.text, Math.max(terminal.width - 30, 40))}`);
}
