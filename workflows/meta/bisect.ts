import { defineTask, type ObservedStep, z } from "drover/workflow";

/** Finds a step before which a command passes and after which it fails. Steps that changed no file are not tried. */
export default defineTask({
  name: "bisect",
  input: z.object({
    runs: z.tuple([z.string()]),
    check: z.string().regex(/\S/, "must not be empty"),
    at: z.int().nonnegative().optional(),
    /** A check that takes longer has failed. */
    timeoutSeconds: z.number().positive().max(86_400).default(1800),
  }),
  output: z.object({
    run: z.string(),
    /** Null if there is no such step, and `problem` then says why. */
    step: z.object({ seq: z.number(), summary: z.string(), files: z.array(z.string()), output: z.string() }).nullable(),
    problem: z.string().optional(),
    tried: z.number(),
  }),
  limits: { steps: 100_000 },

  async run(task, { runs: [run], check, at, timeoutSeconds }) {
    const { steps, head } = await task.runs.history(run);
    const last = at ?? head;
    if (last > head) return task.giveUp(`Run ${run} has no step ${last}: its steps are 0 to ${head}.`);
    const states = waypoints(steps.filter(({ seq }) => seq <= last));

    const outputs = new Map<number, string>();
    async function passes(index: number): Promise<boolean> {
      const result = await task.runs.exec(run, check, { at: states[index]?.seq, timeoutSeconds });
      const ending = result.timedOut ? `Timed out after ${timeoutSeconds} s.` : "";
      outputs.set(index, (result.stdout + result.stderr + ending).slice(-2000));
      return result.exitCode === 0 && !result.timedOut;
    }
    const none = (problem: string) => ({ run, step: null, problem, tried: outputs.size });

    let [good, bad] = [0, states.length - 1];
    if (await passes(bad)) return none(`The check passes at step ${last}, so nothing broke it.`);
    if (bad === 0 || !(await passes(good))) {
      // The run may have mended it before it broke it again.
      for (good = bad - 1; good > 0 && !(await passes(good)); good--) bad = good;
      const output = outputs.get(states.length - 1);
      if (good <= 0) return none(`The check never passes, from the start to step ${last}.\n${output}`.trimEnd());
    }
    while (bad - good > 1) {
      const middle = Math.floor((good + bad) / 2);
      if (await passes(middle)) good = middle;
      else bad = middle;
    }
    const { seq = 0, summary = "", files = [] } = states[bad] ?? {};
    return { run, step: { seq, summary, files, output: outputs.get(bad) ?? "" }, tried: outputs.size };
  },
});

/** The steps that led from the end of the setup to the last files. Work that was reverted or dropped led nowhere. */
function waypoints(steps: ObservedStep[]): ObservedStep[] {
  const prepared = steps.find(({ kind }) => kind === "baseline")?.seq ?? 0;
  const path: ObservedStep[] = [];
  for (const step of steps.filter(({ seq }) => seq >= prepared)) {
    const earlier = path.findLastIndex(({ tree }) => tree === step.tree);
    if (earlier < 0) path.push(step);
    else path.length = earlier + 1;
  }
  return path;
}
