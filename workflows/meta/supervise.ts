import { defineTask, EffectError, type Effects, type ObservedRun, type ObservedStep, z } from "drover/workflow";

/** The same call with the same failure this often is steered, and twice as often is stopped. */
const REPEATS = 3;
const MAX_HAND_OFFS = 3;

const Decision = z.object({
  action: z.enum(["none", "steer", "revert", "hand_off", "wait"]),
  message: z.string().describe("What the agent is told."),
  step: z.int().optional().describe("For revert: the step to go back to."),
});
type Decision = z.infer<typeof Decision>;

const Input = z.object({
  runs: z.array(z.string()).min(1),
  /** Decides on each incident, in place of the rules. */
  model: z.string().optional(),
  /** Hand conflicts that are left at the end to an agent. */
  resolve: z.boolean().default(false),
  /** For unattended work: an agent that pauses, such as at a limit, is cancelled and not waited for. */
  cancelPaused: z.boolean().default(false),
});
const Action = z.object({ run: z.string(), action: z.string(), reason: z.string() });

/** Watches agents that work side by side on one folder, steps in as they collide or get stuck, and merges their work. */
export default defineTask({
  name: "supervise",
  input: Input,
  output: z.object({
    passed: z.boolean(),
    /** The run that holds everyone's work. Null if there is none, and `problem` then says why. */
    result: z.string().nullable(),
    problem: z.string().optional(),
    agents: z.array(z.string()),
    actions: z.array(Action),
  }),
  limits: { steps: 1_000_000 },

  async run(task, input) {
    const supervisor = new Supervisor(task, input);
    await supervisor.watch();
    const { agents, actions } = supervisor;
    return { ...(await mergeAll(task, agents, input)), agents: agents.map(({ id }) => id), actions };
  },
});

class Agent {
  nextStep = 0;
  now: ObservedRun | undefined;
  readonly files = new Set<string>();
  /** How often each failure or overlap has been seen. */
  readonly seen = new Map<string, number>();
  /** The last step at which each call succeeded. */
  readonly worked = new Map<string, number>();
  /** It is paused until that agent is done. */
  waitsFor: { leader: number; message: string } | undefined;

  constructor(
    readonly id: string,
    readonly handOffs = 0,
  ) {}

  count(what: string): number {
    this.seen.set(what, (this.seen.get(what) ?? 0) + 1);
    return this.seen.get(what) ?? 0;
  }
}

class Supervisor {
  readonly agents: Agent[];
  readonly actions: z.infer<typeof Action>[] = [];

  constructor(
    private readonly task: Effects,
    private readonly input: z.infer<typeof Input>,
  ) {
    this.agents = [...new Set(input.runs)].map((id) => new Agent(id));
  }

  async watch(): Promise<void> {
    const { runs } = this.task;
    for (let hasMore = true; hasMore || this.agents.some(({ now }) => !now?.ended);) {
      const batch = await runs.observe(Object.fromEntries(this.agents.map(({ id, nextStep }) => [id, nextStep])));
      hasMore = batch.hasMore;
      for (const agent of this.agents) {
        agent.nextStep = batch.cursor[agent.id] ?? 0;
        agent.now = batch.runs.find(({ id }) => id === agent.id);
        if (this.input.cancelPaused && agent.now?.status === "paused" && !agent.waitsFor) await runs.discard(agent.id);
      }
      for (const step of batch.steps) {
        const agent = this.agents.find(({ id }) => id === step.run);
        if (agent === undefined || agent.waitsFor) continue;
        await this.checkFailures(agent, step);
        await this.checkOverlaps(agent, step);
      }
      for (const agent of this.agents) await this.release(agent);
    }
  }

  private async checkFailures(agent: Agent, { kind, seq, summary, text, isError }: ObservedStep): Promise<void> {
    if (kind !== "tool" || agent.now?.ended) return;
    if (!isError) return void agent.worked.set(summary, seq);
    // Times and counts differ between two runs of one failure.
    const times = agent.count(summary + text.replace(/[\d.]+/g, ""));
    if (times % REPEATS !== 0) return;
    const reason = `\`${summary}\` has failed ${times} times in the same way.`;
    const step = agent.worked.get(summary);
    const action = times === REPEATS ? "steer" : step === undefined || times > 2 * REPEATS ? "hand_off" : "revert";
    await this.act(agent, reason, { action, step, message: `${reason} Find the cause, and try another way.\n${text}` });
  }

  private async checkOverlaps(agent: Agent, { files }: ObservedStep): Promise<void> {
    for (const file of files) agent.files.add(file);
    for (const other of this.agents) {
      const isCandidate = (each: Agent) =>
        this.agents.includes(each) && !each.waitsFor && (!each.now?.ended || each.now.passed);
      if (other === agent || ![agent, other].every(isCandidate) || !files.some((file) => other.files.has(file)))
        continue;
      const { conflicts, combined } = await this.task.runs.compare(other.id, agent.id);
      // Work that is finished is not the one to give way.
      const [follower, leader] = agent.now?.passed && !other.now?.passed ? [other, agent] : [agent, other];
      const paths = (conflicts.length > 0 ? conflicts.map(({ path }) => path) : combined).join(", ");
      const reason = `Another agent's changes ${conflicts.length > 0 ? "conflict with yours" : "are near yours"} in ${paths}.`;
      if (paths === "" || (conflicts.length === 0 && follower.now?.ended) || follower.count(leader.id + reason) > 1)
        continue;
      const message =
        conflicts.length > 0
          ? reason
          : `${reason} Keep yours compatible with them:\n${await this.task.runs.diff(leader.id)}`;
      await this.act(follower, reason, { action: conflicts.length > 0 ? "wait" : "steer", message }, leader);
    }
  }

  private async act(agent: Agent, reason: string, byRule: Decision, leader?: Agent): Promise<void> {
    const { runs } = this.task;
    const { action, message, step } = (await unlessRefused(this.askModel(agent, reason, byRule))) ?? byRule;
    this.actions.push({ run: agent.id, action, reason });
    if (action === "hand_off") await this.handOff(agent, message);
    if (action === "revert" && step !== undefined) {
      // Paused, so that it reads the message before it takes another step.
      await unlessRefused(runs.pause(agent.id));
      await unlessRefused(runs.revert(agent.id, step));
      await unlessRefused(runs.steer(agent.id, message));
      await unlessRefused(runs.resume(agent.id));
      agent.now = undefined;
    }
    if (action === "steer") await unlessRefused(runs.steer(agent.id, message));
    if (action === "wait" && leader) {
      agent.waitsFor = { leader: this.agents.indexOf(leader), message };
      if (!agent.now?.ended) await unlessRefused(runs.pause(agent.id));
    }
  }

  private async askModel(agent: Agent, reason: string, byRule: Decision): Promise<Decision | undefined> {
    const { model } = this.input;
    if (model === undefined) return undefined;
    const system =
      "You supervise agents that work on one repository. Choose: none; steer with a message; revert to a step; " +
      "hand_off to a fresh conversation; or, for an overlap, wait until the other agent is done and redo the work on top of theirs.";
    const diff = await this.task.runs.diff(agent.id);
    const prompt = `Task: ${agent.now?.name}\nIncident: ${reason}\nIts changes:\n${diff}\nThe rules suggest: ${JSON.stringify(byRule)}`;
    return this.task.model(prompt, { system, model, schema: Decision });
  }

  /** An agent that has waited does its task again on the leader's files, or goes on if the leader came to nothing. */
  private async release(agent: Agent): Promise<void> {
    const { waitsFor } = agent;
    const leader = waitsFor && this.agents[waitsFor.leader];
    if (!waitsFor || !leader?.now?.ended || leader.waitsFor) return;
    agent.waitsFor = undefined;
    const note = `${waitsFor.message} Theirs are now in the files, and yours are not. Yours were:\n${await this.task.runs.diff(agent.id)}`;
    if (!leader.now.passed || !(await this.handOff(agent, note, leader.id)))
      await unlessRefused(this.task.runs.resume(agent.id));
  }

  private async handOff(agent: Agent, note: string, onto?: string): Promise<boolean> {
    if (agent.handOffs >= MAX_HAND_OFFS) return false;
    const id = await unlessRefused(this.task.runs.handOff(agent.id, { note, onto }));
    if (id === undefined) return false;
    const successor = new Agent(id, agent.handOffs + 1);
    if (onto === undefined) for (const file of agent.files) successor.files.add(file);
    this.agents[this.agents.indexOf(agent)] = successor;
    return true;
  }
}

async function mergeAll(task: Effects, agents: Agent[], { resolve }: { resolve: boolean }) {
  const failed = agents.find(({ now }) => !now?.passed);
  if (failed)
    return {
      passed: false,
      result: null,
      problem: `Run ${failed.id} is ${failed.now?.status}, so nothing was merged.`,
    };
  let [result = "", ...others] = agents.map(({ id }) => id);
  for (const other of others) {
    try {
      result = await task.runs.merge(result, other, { resolve });
    } catch (error) {
      if (!(error instanceof EffectError)) throw error;
      return { passed: false, result: null, problem: error.message };
    }
    if (!(await task.runs.wait(result)).passed) return { passed: false, result };
  }
  return { passed: true, result };
}

/** An agent may end just as it is told something. */
function unlessRefused<Value>(effect: Promise<Value>): Promise<Value | undefined> {
  return effect.catch((error: unknown) => (error instanceof EffectError ? undefined : Promise.reject(error)));
}
