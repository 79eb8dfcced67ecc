import {
  defineTask,
  EffectError,
  type Effects,
  type ObservedRun,
  type ObservedStep,
  SubtaskEdit,
  z,
} from "drover/workflow";

type Recording = ObservedRun & { steps: ObservedStep[] };

const Trial = z.object({
  edit: SubtaskEdit,
  kept: z.boolean(),
  /** Recorded runs. */
  mended: z.array(z.string()),
  broken: z.array(z.string()),
  /** The counterfactual runs that show it. */
  forks: z.array(z.string()),
});
type Trial = z.infer<typeof Trial>;

/** One that changes nothing could be kept by luck alone. */
const Edit = SubtaskEdit.refine(
  ({ prompt, append, model }) => prompt ?? append ?? model,
  "needs a prompt, append or model",
);

/** Tries edits to a code task's sub-tasks on recorded runs, and keeps those that mend a failure and break no pass. */
export default defineTask({
  name: "optimise",
  input: z.object({
    runs: z.array(z.string()).min(1),
    edits: z.array(Edit).default([]),
    /** How many more edits to ask the model for, once those are tried. */
    propose: z.int().nonnegative().default(0),
    model: z.string().optional(),
    repeatOutside: z.boolean().default(false),
  }),
  output: z.object({
    kept: z.array(SubtaskEdit),
    trials: z.array(Trial),
    total: z.number(),
    passedBefore: z.number(),
    passedAfter: z.number(),
  }),
  limits: { steps: 100_000 },

  async run(task, { runs, edits, propose, model, repeatOutside }) {
    const recordings = await Promise.all([...new Set(runs)].map((id) => task.runs.history(id)));
    for (const { id, status, ended, actedOutside } of recordings) {
      if (!ended || status === "cancelled")
        return task.giveUp(`Run ${id} is ${status}, so it is neither a pass nor a failure.`);
      if (actedOutside && !repeatOutside)
        return task.giveUp(
          `Run ${id} acted on the outside world, and its forks would again. --repeat-outside allows that.`,
        );
    }
    const names = new Set(recordings.flatMap(({ steps }) => steps.flatMap((step) => subtaskOf(step) ?? [])));
    if (names.size === 0)
      return task.giveUp("These runs started no sub-task with a name, so there is nothing to edit.");
    const stray = edits.find(({ subtask }) => !names.has(subtask));
    if (stray) return task.giveUp(`No run has a sub-task "${stray.subtask}". There are: ${[...names].join(", ")}.`);

    const passing = new Map(recordings.filter(({ passed }) => passed).map(({ id, status }) => [id, status]));
    const passedBefore = passing.size;
    const trials: Trial[] = [];
    const kept: SubtaskEdit[] = [];
    for (let index = 0; index < edits.length + propose && passing.size < recordings.length; index++) {
      const failures = recordings.filter(({ id }) => !passing.has(id));
      const edit = edits[index] ?? (await proposal(task, { names: [...names], failures, trials, model }));
      if (edit === undefined) continue;
      const onFailures = await replay(task, failures, { edits: [...kept, edit], repeatOutside });
      const mended = onFailures.filter(({ passed }) => passed);
      // The passes are paid for only by an edit that has mended something.
      const passes = mended.length > 0 ? recordings.filter(({ id }) => passing.has(id)) : [];
      const onPasses = await replay(task, passes, { edits: [...kept, edit], repeatOutside });
      // Doing nothing can pass the gate, but not in place of work that did.
      const broken = onPasses.filter(
        ({ of, passed, status }) => !passed || (status === "unchanged" && passing.get(of) !== "unchanged"),
      );
      const isKept = mended.length > 0 && broken.length === 0;
      const forks = [...onFailures, ...onPasses].map(({ id }) => id);
      trials.push({
        edit,
        kept: isKept,
        mended: mended.map(({ of }) => of),
        broken: broken.map(({ of }) => of),
        forks,
      });
      if (!isKept) continue;
      kept.push(edit);
      for (const { of, status } of mended) passing.set(of, status);
    }
    return { kept, trials, total: recordings.length, passedBefore, passedAfter: passing.size };
  },
});

/** Forks each run that the edits touch just before its first edited sub-task, so all before that is reused. */
async function replay(
  task: Effects,
  recordings: Recording[],
  options: { edits: SubtaskEdit[]; repeatOutside?: boolean },
) {
  // A mended run may get further than its recording did, to an action that nobody has seen.
  const hold = options.repeatOutside ? undefined : ["irreversible"];
  const forks: { id: string; of: string }[] = [];
  for (const { id: of, steps } of recordings) {
    const first = steps.find((step) => options.edits.some(({ subtask }) => subtask === subtaskOf(step)));
    if (first === undefined) continue;
    for (const id of await task.runs.fork(of, { at: first.seq - 1, hold, ...options })) forks.push({ id, of });
  }
  return Promise.all(forks.map(async ({ id, of }) => ({ ...(await task.runs.wait(id)), of })));
}

const Spawn = z.object({ task: z.object({ name: z.string().optional(), export: z.string().optional() }) });

function subtaskOf({ kind, intent }: ObservedStep): string | undefined {
  const spawned = kind === "tool" && intent?.tool === "spawn" ? Spawn.safeParse(intent.args).data?.task : undefined;
  return spawned?.name ?? spawned?.export;
}

/** Undefined if the model's answer is no edit, which must not cost the trials so far. */
function proposal(
  task: Effects,
  { names, failures, trials, model }: { names: string[]; failures: Recording[]; trials: Trial[]; model?: string },
): Promise<SubtaskEdit | undefined> {
  const traces = failures.slice(0, 5).map(({ steps }) =>
    steps
      .slice(-20)
      .map(({ kind, intent, text }) => `${JSON.stringify(intent ?? kind)} → ${text}`)
      .join("\n"),
  );
  const tried = trials.map(({ edit, kept }) => `${kept ? "Kept" : "Did not help"}: ${JSON.stringify(edit)}`);
  const question =
    "These runs of a program failed. Give one general instruction to append to the prompt of one sub-task, so that such runs pass.";
  const schema = z.object({ subtask: z.enum(names), append: z.string().trim().min(1) });
  return task
    .model([question, ...traces, ...tried].join("\n\n"), { model, schema })
    .catch((error: unknown) => (error instanceof EffectError ? undefined : Promise.reject(error)));
}
