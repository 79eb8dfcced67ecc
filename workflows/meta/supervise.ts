import { defineTask, EffectError, type Effects, z } from "drover/workflow";
import { WatchedAgent as Agent } from "./watched-agent.ts";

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
        const isStalled = agent.now?.status === "paused" && !agent.waitsFor?.isPaused;
        if (isStalled && this.input.cancelPaused) await runs.discard(agent.id);
      }
      for (const step of batch.steps) {
        const agent = this.agents.find(({ id }) => id === step.run);
        agent?.see(step);
        if (agent) await this.checkOverlaps(agent, step.files);
      }
      // A failure is judged only on all that has happened: the agent may have got over it.
      if (!hasMore) for (const agent of this.agents) await this.checkFailures(agent);
      for (const agent of this.agents) await this.release(agent);
    }
  }

  private async checkFailures(agent: Agent): Promise<void> {
    const failure = agent.now?.ended || agent.waitsFor ? undefined : agent.reportFailure();
    if (failure === undefined) return;
    const { call, text, times, reports } = failure;
    const reason = `\`${call}\` has failed ${times} times in the same way.`;
    const step = agent.workedAt.get(call);
    const action = reports.length === 1 ? "steer" : reports.length === 2 && step !== undefined ? "revert" : "hand_off";
    await this.act(agent, reason, { action, step, message: `${reason} Find the cause, and try another way.\n${text}` });
  }

  private async checkOverlaps(agent: Agent, files: string[]): Promise<void> {
    const { runs } = this.task;
    const counts = (each: Agent) =>
      this.agents.includes(each) && !each.waitsFor && (!each.now?.ended || each.now.passed);
    for (const other of this.agents) {
      if (other === agent || !counts(agent) || !counts(other) || !files.some((file) => other.files.has(file))) continue;
      const { conflicts = [], combined = [] } = (await unlessRefused(runs.compare(other.id, agent.id))) ?? {};
      // Work that is finished is not the one to give way.
      const [follower, leader] = agent.now?.passed && !other.now?.passed ? [other, agent] : [agent, other];
      const collides = conflicts.length > 0;
      const paths = (collides ? conflicts.map(({ path }) => path) : combined).join(", ");
      const reason = `Another agent's changes ${collides ? "conflict with yours" : "are near yours"} in ${paths}.`;
      if (paths === "" || (!collides && follower.now?.ended) || follower.overlaps.has(leader.id + reason)) continue;
      follower.overlaps.add(leader.id + reason);
      const message = collides ? reason : `${reason} Keep yours compatible with them:\n${await runs.diff(leader.id)}`;
      await this.act(follower, reason, { action: collides ? "wait" : "steer", message }, leader);
    }
  }

  private async act(agent: Agent, reason: string, byRule: Decision, leader?: Agent): Promise<void> {
    const decision = (await unlessRefused(this.askModel(agent, reason, byRule))) ?? byRule;
    if (await this.carryOut(agent, decision, leader))
      this.actions.push({ run: agent.id, action: decision.action, reason });
  }

  private async carryOut(agent: Agent, { action, message, step }: Decision, leader?: Agent): Promise<boolean> {
    const { runs } = this.task;
    if (action === "none") return true;
    if (action === "steer") return succeeds(runs.steer(agent.id, message));
    // Refused for an agent that has just ended, or that someone else has paused. Neither may lose its work.
    const isPaused = !agent.now?.ended && (await succeeds(runs.pause(agent.id)));
    if (action === "wait" && leader) {
      agent.waitsFor = { leader: this.agents.indexOf(leader), message, isPaused };
      return true;
    }
    if (!isPaused) return false;
    if (action === "hand_off" && (await this.handOff(agent, message))) return true;
    const report = action === "revert" && step !== undefined && (await unlessRefused(runs.revert(agent.id, step)));
    if (report) await succeeds(runs.steer(agent.id, message));
    // Whether to go on while something stands that should have been undone is for the owner to say.
    if (!report || report.isComplete) await succeeds(runs.resume(agent.id));
    return Boolean(report);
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
    const { waitsFor, now } = agent;
    if (!waitsFor || !(now?.ended || (waitsFor.isPaused && now?.status === "paused"))) return;
    const ahead = this.agents[waitsFor.leader];
    if (ahead) await this.release(ahead);
    const leader = this.agents[waitsFor.leader];
    if (!leader?.now?.ended || leader.waitsFor) return;
    agent.waitsFor = undefined;
    if (now.ended && !now.passed) return;
    const note = `${waitsFor.message} Theirs are now in the files, and yours are not. Yours were:\n${await this.task.runs.diff(agent.id)}`;
    const isHandedOff = leader.now.passed && (await this.handOff(agent, note, leader.id));
    if (!isHandedOff && !now.ended) await succeeds(this.task.runs.resume(agent.id));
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
  const none = (problem: string) => ({ passed: false, result: null, problem });
  if (failed) return none(`Run ${failed.id} is ${failed.now?.status}, so nothing was merged.`);
  let [result = "", ...others] = agents.map(({ id }) => id);
  for (const other of others) {
    try {
      result = await task.runs.merge(result, other, { resolve });
    } catch (error) {
      if (!(error instanceof EffectError)) throw error;
      return none(error.message);
    }
    if (!(await task.runs.wait(result)).passed) return { passed: false, result };
  }
  return { passed: true, result };
}

/** An agent may end just as it is told something. */
function unlessRefused<Value>(effect: Promise<Value>): Promise<Value | undefined> {
  return effect.catch((error: unknown) => (error instanceof EffectError ? undefined : Promise.reject(error)));
}

async function succeeds(effect: Promise<void>): Promise<boolean> {
  return (await unlessRefused(effect.then(() => true))) ?? false;
}
