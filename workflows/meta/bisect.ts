import { defineTask, z } from "drover/workflow";

/** Finds a step before which a command passes and after which it fails. Steps that changed no file are not tried. */
export default defineTask({
  name: "bisect",
  input: z.object({ runs: z.tuple([z.string()]), check: z.string().regex(/\S/), at: z.int().optional() }),
  output: z.object({
    run: z.string(),
    /** Null if there is no such step, and `problem` then says why. */
    step: z.object({ seq: z.number(), summary: z.string(), files: z.array(z.string()), output: z.string() }).nullable(),
    problem: z.string().optional(),
    tried: z.number(),
  }),
  limits: { steps: 100_000 },

  async run(task, { runs: [run], check, at }) {
    const { steps, head } = await task.runs.history(run);
    const last = at ?? head;
    if (last > head) return task.giveUp(`Run ${run} has no step ${last}: its steps are 0 to ${head}.`);
    const prepared = steps.find(({ kind }) => kind === "baseline")?.seq ?? 0;
    const states = steps.filter(
      ({ seq, tree }) => seq === prepared || (seq > prepared && seq <= last && tree !== steps[seq - 1]?.tree),
    );

    const outputs = new Map<number, string>();
    async function passes(index: number): Promise<boolean> {
      const { exitCode, stdout, stderr } = await task.runs.exec(run, check, {
        at: states[index]?.seq,
        timeoutSeconds: 3600,
      });
      outputs.set(index, (stdout + stderr).slice(-2000));
      return exitCode === 0;
    }
    const none = (problem: string) => ({ run, step: null, problem, tried: outputs.size });

    let [good, bad] = [0, states.length - 1];
    if (await passes(bad)) return none(`The check passes at step ${last}, so nothing broke it.`);
    if (bad === 0 || !(await passes(good))) {
      // The run may have mended it before it broke it again.
      for (good = bad - 1; good > 0 && !(await passes(good)); good--) bad = good;
      if (good <= 0) return none(`The check never passes, from the start to step ${last}.`);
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
