import { z } from "zod";
import type { RunInfo } from "../../core/run/run.ts";
import { hasPassed } from "../../core/run/status.ts";
import type { Step } from "../../core/run/step.ts";
import { oneLine, shortId } from "../../core/text.ts";
import { showStep } from "../display/step.ts";
import type { Terminal } from "../display/terminal.ts";
import { explain } from "../errors.ts";
import type { ImportControls } from "../runs/start.ts";
import type { StepsOptions } from "../runs/watch.ts";
import type { RunHandle } from "../sdk/run-handle.ts";
import { ApprovalPrompter, GrantOffers, isAttended } from "./ask.ts";
import { INTERRUPTED, interruption } from "./exit.ts";
import { type Invocation, showDone } from "./invocation.ts";
import { showRun } from "./show-run.ts";

interface FollowOptions {
  from?: number;
  detach?: boolean;
  /** The JSON result is an array, even of one. */
  asList?: boolean;
}

/** Shows runs live until they stop, and then how they ended. Returns the exit code: 0 if any of them passed. */
export async function follow(terminal: Terminal, runs: RunHandle[], options: FollowOptions = {}): Promise<number> {
  using interrupt = interruption();
  const name = runs.length === 1 && runs[0] ? shortId(runs[0].id) : "RUN";
  let infos: RunInfo[] | undefined;
  try {
    await showSteps(terminal, runs, { ...options, signal: interrupt.signal });
    // After Ctrl-C, nothing but JSON is worth waiting for.
    if (terminal.isJson || !interrupt.signal.aborted) infos = await Promise.all(runs.map((run) => run.info()));
  } catch (error) {
    if (!options.detach && !interrupt.signal.aborted) {
      terminal.notice(`Only the watching has failed. \`drover wait ${name}\` takes it up again.`);
      throw error;
    }
    terminal.notice(["yellow", `The work cannot be shown. ${explain(error)}`]);
  }
  if (infos === undefined || options.detach || interrupt.signal.aborted) {
    const known = infos ?? runs.map(({ id }) => ({ id }));
    await terminal.result(options.asList ? known : known[0], () => known.forEach(({ id }) => terminal.line(id)));
    return detached(terminal, name, options);
  }
  await terminal.result(options.asList ? infos : infos[0], async () => {
    for (const [index, run] of runs.entries()) {
      const info = infos[index];
      terminal.line();
      // The verdict decides the exit code, and comes first.
      if (info)
        await showRun(terminal, run, info).catch((error: unknown) => terminal.notice(["yellow", explain(error)]));
    }
  });
  return infos.some(({ status }) => hasPassed(status)) ? 0 : 1;
}

async function showSteps(terminal: Terminal, runs: RunHandle[], options: FollowOptions & { signal: AbortSignal }) {
  using prompter = new ApprovalPrompter(terminal);
  await Promise.all(
    runs.map(async (run) => {
      await using _ = !options.detach && isAttended() ? run.attach() : undefined;
      const { head } = await run.info();
      const prefix = runs.length > 1 ? shortId(run.id) : "";
      let from = options.from ?? head;
      const { signal } = options;
      const offers = new GrantOffers(terminal, run, { signal, isAlone: runs.length === 1 });
      const report = reportWaiting(terminal);
      const onWaiting: StepsOptions["onWaiting"] = (activity) => {
        prompter.update(run, activity.holdId);
        if (activity.holdId === undefined) report(activity);
        else terminal.status(undefined);
      };
      do {
        for await (const step of run.steps({ from, until: options.detach ? "now" : "stopped", signal, onWaiting })) {
          showStep(terminal, step, { prefix });
          if (options.detach) return;
          from = step.seq + 1;
          if (step.kind !== "tool" || step.outcome.needs === undefined) continue;
          prompter.update(run, undefined);
          await offers.afterRefusal(step.outcome.needs);
        }
      } while (!options.detach && (await offers.afterPause()));
    }),
  );
}

/** Says how to get back to the run, and returns the exit code. Without `detach`, it was Ctrl-C. */
export function detached(terminal: Terminal, run: string, { detach }: { detach?: boolean }): number {
  terminal.notice(
    `Detached: the work goes on. Watch it with \`drover wait ${run}\`, or stop it with \`drover cancel ${run}\`.`,
  );
  return detach ? 0 : INTERRUPTED;
}

export function reportWaiting(terminal: Terminal): NonNullable<StepsOptions["onWaiting"]> {
  let reported: string | undefined;
  return ({ summary, setback }) => {
    terminal.status(summary);
    if (setback !== undefined && setback !== reported) terminal.notice(["yellow", `      Trying again: ${setback}`]);
    reported = setback;
  };
}

/** Shows an import's progress, and lets Ctrl-C cancel it. */
export async function importing<Result>(
  terminal: Terminal,
  work: (controls: ImportControls) => Promise<Result>,
): Promise<Result> {
  using interrupt = interruption();
  terminal.status("reading the workspace");
  const onImportProgress = (files: number) => {
    const text = `reading the workspace: ${files.toLocaleString("en")} files`;
    if (process.stderr.isTTY) terminal.status(text, { keepClock: true });
    else if (files % 25_000 === 0) terminal.notice(text);
  };
  return await work({ signal: interrupt.signal, onImportProgress });
}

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
  const id = shortId(meta.id);
  if (view.detach || interrupt.signal.aborted) {
    await showDone(terminal, meta, () => terminal.line(meta.id));
    return detached(terminal, id, view);
  }
  const info = await meta.info();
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
