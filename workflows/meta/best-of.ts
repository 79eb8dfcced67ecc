import { defineTask, type Effects, type ObservedRun, z } from "drover/workflow";

const Rollout = z.object({
  id: z.string(),
  status: z.string(),
  passed: z.boolean(),
  /** The score, or else 1 for work that passed and 0 for the rest. Null where nothing is known. */
  reward: z.number().nullable(),
});

/** Forks a run, and picks the branch that passes the gate first, or that passes with the highest score. */
export default defineTask({
  name: "best-of",
  input: z.object({
    runs: z.tuple([z.string()]),
    at: z.int(),
    count: z.int().min(1).max(256).default(4),
    steer: z.string().optional(),
    model: z.string().optional(),
    /** A command whose last line of output is a number. */
    score: z.string().optional(),
    /** Let the other branches finish once one has won. */
    keep: z.boolean().default(false),
  }),
  output: z.object({ run: z.string(), at: z.number(), winner: z.string().nullable(), rollouts: z.array(Rollout) }),

  async run(task, { runs: [run], at, count, steer, model, score, keep }) {
    const open = new Set(await task.runs.fork(run, { at, count, steer, model }));
    const rollouts: z.infer<typeof Rollout>[] = [];
    let best: { id: string; reward: number } | undefined;
    while (open.size > 0 && (keep || score !== undefined || best === undefined)) {
      const branch = await task.runs.wait(...open);
      const { id, status } = branch;
      open.delete(id);
      // A branch that changed nothing passes the gate, and has solved nothing.
      const passed = branch.passed && status !== "unchanged";
      const reward = !branch.ended ? null : score === undefined ? Number(passed) : await scoreOf(task, branch, score);
      rollouts.push({ id, status, passed, reward });
      if (passed && reward !== null && (best === undefined || reward > best.reward)) best = { id, reward };
    }
    for (const id of open) {
      const { status, passed } = await task.runs.discard(id);
      const isDone = passed && status !== "unchanged";
      rollouts.push({ id, status, passed: isDone, reward: status === "cancelled" ? null : Number(isDone) });
    }
    return { run, at, winner: best?.id ?? null, rollouts };
  },
});

async function scoreOf(task: Effects, { id }: ObservedRun, command: string): Promise<number | null> {
  const { exitCode, stdout } = await task.runs.exec(id, command, { timeoutSeconds: 3600 });
  const line = stdout.trim().split("\n").at(-1);
  return exitCode === 0 && line && Number.isFinite(Number(line)) ? Number(line) : null;
}
