import { defineTask, type Effects, type ObservedRun, z } from "drover/workflow";

const Rollout = z.object({
  id: z.string(),
  status: z.string(),
  passed: z.boolean(),
  /** The score, or else 1 for work that passed and 0 for the rest. Null where nothing is known. */
  reward: z.number().nullable(),
  /** Why a branch that paused or failed came to no result. */
  problem: z.string().optional(),
});
type Rollout = z.infer<typeof Rollout>;

/** Forks a run, and picks the first branch that shows a change, or the one that passes with the highest score. */
export default defineTask({
  name: "best-of",
  input: z.object({
    runs: z.tuple([z.string()]),
    at: z.int(),
    count: z.int().min(1).max(256).default(4),
    steer: z.string().regex(/\S/, "must not be empty").optional(),
    model: z.string().optional(),
    /** A command whose last line of output is a number. */
    score: z.string().regex(/\S/, "must not be empty").optional(),
    /** Let the other branches finish once one has won. */
    keep: z.boolean().default(false),
  }),
  output: z.object({ run: z.string(), at: z.number(), winner: z.string().nullable(), rollouts: z.array(Rollout) }),

  async run(task, { runs: [run], at, count, steer, model, score, keep }) {
    const open = new Set(await task.runs.fork(run, { at, count, steer, model }));
    const scorer = score === undefined ? undefined : { command: score, at };
    const rollouts: Rollout[] = [];
    let best: { id: string; reward: number; isShown: boolean } | undefined;
    while (open.size > 0 && (keep || score !== undefined || !best?.isShown)) {
      const branch = await task.runs.wait(...open);
      const rollout = await rate(task, branch, scorer);
      const { id, passed, reward } = rollout;
      open.delete(id);
      rollouts.push(rollout);
      if (!passed || reward === null) continue;
      const isShown = branch.showsChange;
      if (!best || reward > best.reward || (reward === best.reward && isShown && !best.isShown))
        best = { id, reward, isShown };
    }
    for (const id of open) rollouts.push(await rate(task, await task.runs.discard(id), scorer));
    return { run, at, winner: best?.id ?? null, rollouts };
  },
});

/** A command, with its scripts as they were at a step that no branch has had a hand in. */
interface Scorer {
  command: string;
  at: number;
}

async function rate(task: Effects, branch: ObservedRun, scorer: Scorer | undefined): Promise<Rollout> {
  const { id, status, summary } = branch;
  // These say nothing of the model's work, so a reward of 0 would teach the wrong thing.
  if (status === "cancelled") return { id, status, passed: false, reward: null };
  if (status === "paused" || status === "failed") return { id, status, passed: false, reward: null, problem: summary };
  // A branch that changed nothing passes the gate, and has solved nothing.
  const passed = branch.passed && status !== "unchanged";
  return { id, status, passed, reward: scorer ? await scoreOf(task, id, scorer) : Number(passed) };
}

async function scoreOf(task: Effects, id: string, { command, at }: Scorer): Promise<number | null> {
  const { exitCode, stdout } = await task.runs.exec(id, command, { scorerAt: at, timeoutSeconds: 3600 });
  const line = stdout.trim().split("\n").at(-1);
  return exitCode === 0 && line && Number.isFinite(Number(line)) ? Number(line) : null;
}
