import { UsageError } from "../../core/errors.ts";
import { MCP_CLIENT, NO_CLIENT } from "../../core/model/agent.ts";
import type { Message } from "../../core/model/message.ts";
import { withAttachedOwner } from "../../core/offered-tools.ts";
import { ErasedError } from "../../core/run/privacy.ts";
import { describeEffects } from "../../core/run/revert.ts";
import { type ModelChoice, requireAgent, type RunSpec, selvesOf } from "../../core/run/run.ts";
import type { RunState } from "../../core/run/state.ts";
import type { ContentOf } from "../../core/run/step.ts";
import { describeGrants, type MoreGrants, moreGrantsPrompt } from "../../core/sandbox/grants.ts";
import { changedTaskPrompt, systemPrompt } from "../../core/task/prompt.ts";
import { rulesFor } from "../../core/task/rules.ts";
import { limitsOf, type Task } from "../../core/task/task.ts";
import type { BlobBatch } from "../blobs/blobs.ts";
import { digest } from "../blobs/hash.ts";
import { forkedState } from "../shared-state/travel.ts";
import type { Store } from "../store.ts";
import { toolsFor } from "../tool-catalogue.ts";
import { Draft } from "../trace/draft.ts";
import type { Run } from "../trace/runs.ts";
import { type Position, positionAt, readTranscript } from "../trace/steps.ts";
import { cross, guardRepeats, withActionUnderWay } from "./crossing.ts";
import { describeProject } from "./first-step.ts";
import { addGrants } from "./grants.ts";
import { notifyOfEffects, restoreGuards, serviceNotes } from "./travel.ts";

const PRIVATE_STATE = "It sees the shared state as of that step. Its writes are private until it is applied.";

interface ForkPlan {
  head: Position;
  /** Default: the head. */
  at?: number;
  choice: ModelChoice;
  steer?: string;
  task?: Task;
  /** Added to those of the task. */
  grants?: MoreGrants;
  turns?: number;
  /** Supervisors' rules that the branches keep. Default: none. */
  rules?: RunState["rules"];
  /** The owner allows the branches to make again what the run has done outside since that step. */
  repeatOutside?: boolean;
}

/** The first step of a fork's branches, whoever asks for them. It costs the same whatever the size of the run. */
export async function draftFork(
  store: Store,
  batch: BlobBatch,
  { head, at, choice, steer, task, grants, turns, rules = {}, repeatOutside }: ForkPlan,
): Promise<{ draft: Draft; spec: RunSpec; content: ContentOf<"fork"> }> {
  const parent = head.run;
  requireAgent(parent, "Run `drover check` again, or give an agent the work with `drover run`.");
  const point = at === undefined ? head : await positionAt(store, parent, at);
  const { seq } = point.step;
  const draft = new Draft(store, point, batch);
  if (head.state.isErased) throw new ErasedError();
  const now = await withActionUnderWay(store, head);
  const shared = await forkedState(store, point);
  const isSteered = steer !== undefined;
  draft.emit({ type: "forked", head: now.state, isSteered, shared, rules, pauseAtTurn: turns ?? null });
  const { effects, made } = await cross(store, draft, point, { undoes: false });
  if (!repeatOutside) await guardRepeats(draft, made);
  const crossed = describeEffects(effects, selvesOf(parent));
  notifyOfEffects(draft, crossed);
  const notes = [...crossed, ...(await serviceNotes(draft)), ...(shared ? [PRIVATE_STATE] : [])];
  await restoreGuards(draft, point.state);
  if (task) await replaceTask(store, draft, task, parent.spec.site);
  if (grants) await addGrants(draft, grants);
  if (steer !== undefined) await draft.tell(steer);
  if (choice.model === MCP_CLIENT && draft.state.ending === null) draft.emit({ type: "paused", reason: NO_CLIENT });

  const spec: RunSpec = {
    site: parent.spec.site,
    ...choice,
    parent: { run: parent.id, seq },
    relation: "fork",
    ancestors: ancestorsUpTo(parent, seq),
  };
  const intent = { run: parent.id, seq, steer, model: spec.model, grants };
  return { draft, spec, content: { kind: "fork", intent, outcome: { notes } } };
}

/** The fork point may be a step that the parent itself only shares. */
function ancestorsUpTo({ id, spec }: Run, seq: number): RunSpec["ancestors"] {
  const holder = spec.ancestors.findIndex(({ upToSeq }) => upToSeq >= seq);
  const older = holder < 0 ? spec.ancestors : spec.ancestors.slice(0, holder);
  return [...older, { runId: spec.ancestors[holder]?.runId ?? id, upToSeq: seq }];
}

/** The conversation and the files stay, so what made those files must stay too. */
async function replaceTask(store: Store, draft: Draft, given: Task, site: RunSpec["site"]): Promise<void> {
  const old = await draft.task();
  // That came from the terminal and not from the task, and the tools should stay as they are.
  const task = old.askOwner === "attached" ? withAttachedOwner(given) : given;
  const fixed = (["setup", "exclude", "state", "role", "mcp"] as const).find(
    (field) => JSON.stringify(old[field]) !== JSON.stringify(task[field]),
  );
  if (fixed) {
    throw new UsageError(
      `A fork keeps its parent's files, state and tools, so its task cannot change \`${fixed}\`. Start a new run for that.`,
    );
  }
  const isCode = task.program?.hasRun === true;
  if (isCode !== (old.program?.hasRun === true)) {
    throw new UsageError(
      "A fork cannot turn an agent's run into one of code, or the reverse. Start a new run for that.",
    );
  }
  const gist = ({ prompt, output, checks, services }: Task) => JSON.stringify([prompt, output, checks, services]);
  const isNewWork = gist(old) !== gist(task);
  if (!isCode) {
    await replaceSystem(store, draft, { old, task, site });
    const had = describeGrants(old.grants ?? {});
    if (task.grants && describeGrants(task.grants).some((grant) => !had.includes(grant)))
      draft.notify(moreGrantsPrompt(task.grants));
    if (isNewWork) await draft.tell(changedTaskPrompt(task));
  }
  // Scripts that the input named are not found again.
  const program = task.program && { ...task.program, scripts: { ...old.program?.scripts, ...task.program.scripts } };
  const stored = await draft.batch.putJson({ ...task, program });
  const needsBaseline = isCode || isNewWork;
  draft.emit({ type: "task-changed", task: stored, limits: limitsOf(task), isCode, needsBaseline });
}

/** The tools and the role head the prompt, so only a fork that changes them gives up its parent's prompt cache. */
async function replaceSystem(
  store: Store,
  draft: Draft,
  { old, task, site }: { old: Task; task: Task; site: RunSpec["site"] },
): Promise<void> {
  const [before, after] = [toolsFor(old), toolsFor(task)];
  const isSameRole = rulesFor(old) === rulesFor(task);
  if (isSameRole && digest(before) === digest(after)) return;
  const { transcript, origin } = draft.state;
  const [system, ...rest] = await readTranscript(store, transcript);
  if (system?.role !== "system") throw new Error("The transcript has no system message.");
  const ofServers = system.tools.filter(({ name }) => ![...before, ...after].some((tool) => tool.name === name));
  const text = isSameRole
    ? system.text
    : systemPrompt(task, await describeProject(store, { tree: origin.tree, site, origin }));
  // An outside agent's own conversation holds the old role.
  const later = rest.map((message) =>
    isSameRole || message.role !== "assistant" ? message : { ...message, bookmark: undefined },
  );
  await draft.replaceTranscript([{ ...system, text, tools: [...after, ...ofServers] }, ...later.map(withoutReasoning)]);
}

/** A provider signs its reasoning together with all that came before, and refuses it after other tools. */
function withoutReasoning(message: Message): Message {
  if (message.role !== "assistant") return message;
  const parts = message.parts.filter(({ type }) => type !== "reasoning");
  return { ...message, parts: parts.map(({ provider: _, ...part }) => part) };
}
