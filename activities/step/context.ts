import { RefusedError } from "../../core/errors.ts";
import type { Hash } from "../../core/json.ts";
import { type ModelAccess, modelAccess, type ModelOptions } from "../../core/model/model.ts";
import { addSpent, NOTHING_SPENT } from "../../core/run/budget.ts";
import type { ToolIntent } from "../../core/run/tool-call.ts";
import type { Connection } from "../../core/sandbox/hosts.ts";
import { addUsage, NO_USAGE, tokensOf, type Usage } from "../../core/task/limits.ts";
import { secretVariables, type Service, type Task } from "../../core/task/task.ts";
import { plural } from "../../core/text.ts";
import { displayPath } from "../../core/tree.ts";
import type { Variables } from "../../store/settings/credentials.ts";
import { Draft } from "../../store/trace/draft.ts";
import { recordReach } from "../../store/trace/intents.ts";
import { earlierTrees, type Position } from "../../store/trace/steps.ts";
import { siteOf } from "../fleet/site.ts";
import { filesDiffer } from "../gate/changes.ts";
import type { Attendant } from "../network/index.ts";
import type { Runtime } from "../runtime.ts";
import { Redactor } from "../workspace/redactor.ts";
import { isUnstorable, type Workspace } from "../workspace/workspace.ts";
import type { WorkspaceRequest } from "../workspace/workspaces.ts";
import { Outside } from "./outside.ts";
import { missingVariable, workersModelAccess } from "./secrets.ts";

const NOT_KEPT = "The changes that this made to files were thrown away: commit a plan first.";
const NO_PLAN = "Until a plan is committed, the network is only for fetching from fetch-only hosts.";
const NO_NETWORK = "This runs with no network.";
/** With any host granted, programs are set to use the proxy. No name lies under `invalid`. */
const PROXY_ONLY = { fetchOnly: ["nowhere.invalid"] };
const BETWEEN_STEPS = "The network is open only while a step runs.";

export interface AttemptOptions {
  signal: AbortSignal;
  /** What a task's function asks for. */
  asked?: ToolIntent;
}

/** One try at one step. Until its draft commits, nothing that it does to files or state is seen by anyone. */
export class Attempt {
  readonly draft: Draft;
  /** What the model should know besides the effect's own result. */
  readonly notes: string[] = [];
  /** Runs that this step writes to the store. */
  readonly starts: string[] = [];
  readonly signal: AbortSignal;
  readonly asked: ToolIntent | undefined;
  /** Which try this is, once the intent is on record. */
  number = 0;
  /** What its budgets are to be charged, whether or not it commits. */
  spent = NOTHING_SPENT;
  /** Time that went by in waiting for other runs, and is not charged. */
  waitedMs = 0;
  /** The outside action at which the attempt was stopped, to wait for approval. */
  heldAt: string | undefined;
  #outside: Outside | undefined;
  #needsApproval = false;
  #workspace: Workspace | undefined;
  #isDirty = false;
  #brought: Promise<Variables | undefined> | undefined;
  readonly #stop = new AbortController();

  constructor(
    readonly runtime: Runtime,
    readonly position: Position,
    options: AttemptOptions,
  ) {
    this.draft = new Draft(runtime.store, position);
    this.signal = AbortSignal.any([options.signal, this.#stop.signal]);
    this.asked = options.asked;
  }

  /** The same for every try at this step, and for no other step. */
  get idempotencyKey(): string {
    return `${this.position.run.id}@${this.draft.seq}`;
  }

  get outside(): Outside {
    const { runtime, position } = this;
    const hold = (target: string) => {
      this.heldAt ??= target;
      this.#stop.abort();
    };
    return (this.#outside ??= new Outside({
      record: async ({ target, tier }) => {
        const reach = { target: target && (await this.redactor()).text(target), tier };
        return recordReach(runtime.store, position, { attempt: this.number, reach }).catch((error: unknown) => {
          // Else the command would go on, and an outage of Postgres would become its outcome.
          this.#stop.abort(error);
          throw error;
        });
      },
      hold: this.#needsApproval ? hold : undefined,
    }));
  }

  spend(usage: Partial<Usage>): void {
    this.draft.state.usage = addUsage(this.draft.state.usage, usage);
    this.spent = addSpent(this.spent, { ...usage, tokens: tokensOf({ ...NO_USAGE, ...usage }) });
  }

  /** Makes the first irreversible connection end the attempt, before it is made. */
  holdIrreversible(): void {
    this.#needsApproval = true;
  }

  /** Until a plan is committed an agent can only look. The owner's own code needs no plan. */
  async mayAct(): Promise<boolean> {
    const { type } = this.position.state.next;
    return type === "code" || type === "setup" || (await this.draft.ledger()).plan !== null;
  }

  /** Those that the owner's shell had, or else all of the worker's. Never pick from them by a name that a task gives. */
  async variables(): Promise<Variables> {
    return (await this.#broughtVariables()) ?? process.env;
  }

  async modelAccess(model: string, options: ModelOptions): Promise<ModelAccess> {
    const brought = await this.#broughtVariables();
    return brought ? modelAccess(model, options, brought) : workersModelAccess(model, options, process.env);
  }

  /** A client checks the variables that it brings. Those of a worker can only be checked here. */
  async requireVariables(): Promise<void> {
    const task = await this.draft.task();
    const names = [...(task.grants?.env ?? []), ...secretVariables(task)];
    if (names.length === 0 || (await this.#broughtVariables())) return;
    const values = await this.#valuesOf(names);
    const missing = names.find((name) => !Object.hasOwn(values, name));
    if (missing) throw missingVariable(missing);
  }

  /** For the checks and for remote MCP servers. They never enter a sandbox. */
  async secrets(): Promise<Record<string, string>> {
    return this.#valuesOf(secretVariables(await this.draft.task()));
  }

  async grantedVariables(): Promise<Record<string, string>> {
    return this.#valuesOf((await this.draft.task()).grants?.env ?? []);
  }

  async redactor(): Promise<Redactor> {
    return new Redactor(await this.grantedVariables());
  }

  /**
   * Runs `use` on a clean copy of a tree, and throws the copy away. So all of that copy may be written. `isProbe`: its
   * programs act as if they had a network, so that what they ask for is on record.
   */
  async withFork<Result>(
    options: { tree: Hash; network: boolean; isProbe?: boolean },
    use: (fork: Workspace) => Promise<Result>,
  ): Promise<Result> {
    const request = await this.#requestFor(options.tree, { write: undefined, ...(options.isProbe && PROXY_ONLY) });
    return this.runtime.workspaces.withFork(request, (fork) => {
      const open = this.outside.attendant(fork.connections);
      fork.attend(options.network && !options.isProbe ? open : refusing(open, () => NO_NETWORK));
      return use(fork);
    });
  }

  /** The run's files as of the last step, with these services up. */
  async workspace(services: Service[]): Promise<Workspace> {
    const { run, step, state } = this.position;
    if (this.#workspace === undefined) {
      // Setup is the owner's, and what it installs lies outside what the agent may write.
      const request = await this.#requestFor(step.tree, state.next.type === "setup" ? { write: undefined } : {});
      this.#workspace = await this.runtime.workspaces.take(run.id, request);
      const open = this.outside.attendant([]);
      const beforePlan = refusing(open, ({ isHarmless }) => (isHarmless ? undefined : NO_PLAN));
      this.#workspace.attend((await this.mayAct()) ? open : beforePlan);
    }
    const { started, problems } = await this.#workspace.bringUp(services, this.signal);
    const restarted = started.filter((name) => state.services.some((service) => service.name === name));
    if (restarted.length > 0)
      this.notes.push(`Restarted on the current files, with empty memory: ${restarted.join(", ")}.`);
    this.notes.push(...problems);
    return this.#workspace;
  }

  /** Makes the workspace's files this step's, or throws them away if the agent may only look. */
  async snapshot(): Promise<void> {
    const { store } = this.runtime;
    const keep = await this.mayAct();
    const workspace = await this.workspace([]);
    try {
      const batch = keep ? this.draft.batch : store.blobs.batch();
      const { tree, leftOut } = await workspace.snapshot(batch, this.signal);
      if (keep) this.draft.tree = tree;
      else if (await filesDiffer(store, this.draft.tree, tree)) this.notes.push(NOT_KEPT);
      if (!keep) batch.discard();
      if (keep && leftOut.length > 0 && !workspace.services.any) {
        const paths = leftOut.slice(0, 5).map(({ path }) => displayPath(path).replace(/^workspace\//, ""));
        this.notes.push(
          `Sockets and FIFOs are not kept: ${plural(leftOut.length, "path")}, such as ${paths.join(", ")}.`,
        );
        this.#isDirty = tree === this.position.step.tree;
      }
    } catch (error) {
      if (!isUnstorable(error)) throw error;
      this.dropChanges(error instanceof RefusedError ? error.message : "A path is too long to be stored.");
    }
  }

  dropChanges(cause: string): void {
    this.notes.push(`${cause} This step's changes to files were thrown away.`);
    this.#isDirty = true;
  }

  /** Keeps granted values and scratch paths out of a text for the prompt or the trace. */
  async clean(text: string): Promise<string> {
    return this.#workspace?.clean(text) ?? (await this.redactor()).text(text);
  }

  /** Call once, with the position that this attempt committed, if it did. */
  finish(committed: Position | undefined): void {
    const { workspaces } = this.runtime;
    if (this.#workspace === undefined) return;
    this.#workspace.attend({ closedReason: BETWEEN_STEPS });
    if (committed === undefined) workspaces.discard(this.#workspace);
    else workspaces.giveBack(committed.run.id, this.#workspace, this.#isDirty ? undefined : committed.step.tree);
  }

  async #requestFor(tree: Hash, overrides: Task["grants"]): Promise<WorkspaceRequest> {
    const { position, runtime, signal, draft } = this;
    const { grants, services = [] } = await draft.task();
    return {
      site: siteOf(position.run.spec),
      tree,
      nearby: () => earlierTrees(runtime.store, position),
      affinity: position.run.id,
      grants: { ...grants, ...overrides },
      ports: services.flatMap(({ port }) => port ?? []),
      variables: await this.grantedVariables(),
      limits: draft.state.limits,
      signal,
    };
  }

  #broughtVariables(): Promise<Variables | undefined> {
    return (this.#brought ??= this.runtime.credentials.load(this.position.run.id));
  }

  async #valuesOf(names: string[]): Promise<Record<string, string>> {
    if (names.length === 0) return {};
    const { sharedVariables } = this.runtime.workerSettings;
    const variables =
      (await this.#broughtVariables()) ?? Object.fromEntries(sharedVariables.map((name) => [name, process.env[name]]));
    return Object.fromEntries(
      names.flatMap((name) => (variables[name] === undefined ? [] : [[name, variables[name]]])),
    );
  }
}

/** Refuses each connection for which there is a reason, and still has the step say so. */
function refusing(open: Attendant, reasonFor: (connection: Connection) => string | undefined): Attendant {
  const admit: Attendant["admit"] = (connection) => {
    const refusal = reasonFor(connection);
    if (refusal === undefined) return open.admit(connection);
    open.refused(Object.assign(connection, { isHarmless: true, refusal }));
    return Promise.resolve(refusal);
  };
  return { ...open, admit };
}
