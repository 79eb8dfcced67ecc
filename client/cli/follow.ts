import { hasPassed } from "../../core/run/status.ts";
import { shortId } from "../../core/text.ts";
import { showStep } from "../display/step.ts";
import type { Terminal } from "../display/terminal.ts";
import type { ImportControls } from "../runs/start.ts";
import type { StepsOptions } from "../runs/watch.ts";
import type { RunHandle } from "../sdk/run-handle.ts";
import { ApprovalPrompter, GrantOffers } from "./ask.ts";
import { INTERRUPTED, interruption } from "./invocation.ts";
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
  using prompter = new ApprovalPrompter(terminal);
  await Promise.all(
    runs.map(async (run) => {
      const { head } = await run.info();
      const prefix = runs.length > 1 ? shortId(run.id) : "";
      let from = options.from ?? head;
      const { signal } = interrupt;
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
  const infos = await Promise.all(runs.map((run) => run.info()));
  const isDetached = options.detach || interrupt.signal.aborted;
  await terminal.result(options.asList ? infos : infos[0], async () => {
    for (const [index, run] of runs.entries()) {
      const info = infos[index];
      if (isDetached) terminal.line(run.id);
      else if (info) await (terminal.line(), showRun(terminal, run, info));
    }
  });
  if (!isDetached) return infos.some(({ status }) => hasPassed(status)) ? 0 : 1;
  return detached(terminal, runs.length === 1 && runs[0] ? shortId(runs[0].id) : "RUN", options);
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
