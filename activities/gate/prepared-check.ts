import { type Check, commandOf, getsHiddenTests, typeOf } from "../../core/gate/check.ts";
import type { CheckCommand } from "../../core/gate/checks/check-type.ts";
import type { CheckObservation } from "../../core/gate/observation.ts";
import type { Hash } from "../../core/json.ts";
import { describeGrants, grantedHosts } from "../../core/sandbox/grants.ts";
import { folderOf } from "../../core/task/folder.ts";
import { HIDDEN_ENTRY, type Service, type Task } from "../../core/task/task.ts";
import { toBytePath, type TreeEntry } from "../../core/tree.ts";
import { digest } from "../../store/blobs/hash.ts";
import { checkProblem } from "../../store/check-problem.ts";
import { transplantCaches, withoutStaleOutput } from "../../store/ecosystems/caches.ts";
import type { StepContext } from "../step/context.ts";
import { isUnstorable, type Workspace } from "../workspace/workspace.ts";
import type { ControlOptions } from "./instruments/command.ts";
import { asFailure, sandboxInstruments, storeInstruments } from "./instruments/index.ts";

/** Where and how a check runs. All of it goes into the key of its evidence. */
export interface Conditions extends ControlOptions {
  tree: Hash;
  /** This is its run on the starting files, before any work. */
  isStart?: true;
  /** The tree is the old source with the new tests. */
  isBefore?: true;
  /** For a check that must not act on the outside world again. */
  isOffline?: true;
  /** Only to learn which hosts it asks for. */
  isProbe?: true;
}

/** The start's caches that a command gets. */
export interface StartCaches {
  withBuilds: boolean;
  builtAtMs: number | undefined;
}

/** A check with what a run gives it, which depends on who wrote it: files, caches, services and a network. */
export class PreparedCheck {
  readonly command: CheckCommand | undefined;
  readonly folder: string;
  readonly hasHiddenTests: boolean;
  /** A command that is meant to exit with an error is not asked to pass its tests. */
  readonly expectsFailure: boolean;
  /** The owner wrote it, also if a plan only repeats it. */
  readonly isOwners: boolean;

  constructor(
    readonly context: StepContext,
    readonly task: Task,
    readonly check: Check,
    readonly source: "owner" | "plan",
  ) {
    this.command = commandOf(check);
    this.folder = folderOf(check, context.position.run.spec.site.folder);
    this.hasHiddenTests = getsHiddenTests(check, source, task);
    this.expectsFailure = Boolean(this.command?.exitCode);
    this.isOwners = (task.checks ?? []).some((owners) => digest(owners) === digest(check));
  }

  /** The hash of all that its result depends on. Stored ledgers have these keys, so no name in it may change. */
  key({ controlFiles: plants, ...conditions }: Conditions): Hash {
    const { check, task } = this;
    const granted = describeGrants(task.grants ?? {}).sort();
    const { processes, memory, disk, output } = this.context.draft.state.limits;
    const given = { services: this.#services, processes, memory, disk, output, tolerate: task.tolerate };
    const hidden = this.hasHiddenTests ? task.hidden : undefined;
    return digest({ check, ...conditions, ...given, plants, hidden, grants: granted.length > 0 ? granted : undefined });
  }

  /** At the start only the owner's checks have it, and not to send a change. Hidden tests could leave through it. */
  hasNetwork({ isStart, isOffline }: Conditions): boolean {
    const { check, task } = this;
    if (isOffline || this.hasHiddenTests || grantedHosts(task.grants).length === 0) return false;
    return !isStart || (this.isOwners && !typeOf(check).acts?.(check));
  }

  async withHiddenTests(tree: Hash): Promise<Hash> {
    if (!this.hasHiddenTests) return tree;
    const { trees } = this.context.store;
    const edits: [string, TreeEntry | undefined][] = [];
    for (const [place, source] of Object.entries(this.task.hidden ?? {})) {
      if (typeof source === "string") throw new Error(`The hidden tests ${place} were never stored.`);
      edits.push([`workspace/${toBytePath(place)}`, await trees.lookup(source.stored, HIDDEN_ENTRY)]);
    }
    return trees.edit(this.context.draft.batch, tree, edits);
  }

  /** Evidence must not rest on a cache that the agent could write, so a command gets those of the start. */
  async withStartCaches(tree: Hash, caches: StartCaches): Promise<Hash> {
    return this.command ? this.#transplant(tree, this.context.draft.state.baseline, caches) : tree;
  }

  /** Runs it once. `warmed` is the starting files with what it has built and fetched, if it was to fill the caches. */
  async run(conditions: Conditions, caches: StartCaches): Promise<{ seen: CheckObservation; warmed?: Hash }> {
    const { context, task, check, folder, isOwners } = this;
    const { store, draft, signal } = context;
    const { isStart, isProbe } = conditions;
    const type = typeOf(check);
    if (type.runsIn === "store") {
      const instruments = storeInstruments(context, folder, conditions.tree, isStart);
      return { seen: await type.observe(check, instruments).catch(asFailure) };
    }
    let tree = await this.withStartCaches(conditions.tree, caches);
    if (caches.withBuilds)
      tree = await withoutStaleOutput(store.trees, draft.batch, { tree, builtFrom: draft.state.baseline });
    tree = await this.withHiddenTests(tree);
    // A tree that the gate has put together must be in the store before it can be mounted.
    await draft.batch.flush();
    const observe = async (copy: Workspace): Promise<CheckObservation> => {
      const { problems } = await copy.startServices(this.#services, signal);
      if (problems.length > 0) return { passed: false, actual: "a service did not start", output: problems.join("\n") };
      const problem = await checkProblem(check, task);
      if (problem !== undefined) return { passed: false, actual: problem };
      const secrets = await context.secrets.workerOnly();
      const surroundings = { ...conditions, task, folder, isOwners, batch: draft.batch, signal, secrets };
      return type.observe(check, sandboxInstruments(copy, surroundings)).catch(asFailure);
    };
    return context.files.withScratchCopy({ tree, network: this.hasNetwork(conditions), isProbe }, async (copy) => {
      const seen = await observe(copy);
      const warmed = isProbe ? undefined : await this.#takeCaches(copy);
      const connections = await context.secrets.redact(copy.connections);
      return { seen: connections.length > 0 ? { ...seen, connections } : seen, warmed };
    });
  }

  /** The owner's checks never meet a service of the agent's, which could give them any answer it liked. */
  get #services(): Service[] {
    return [...(this.task.services ?? []), ...(this.source === "plan" ? this.context.draft.state.services : [])];
  }

  /** The owner's first runs fill the caches. Not with hidden tests, which a build would hold. */
  async #takeCaches(copy: Workspace): Promise<Hash | undefined> {
    const { draft, signal } = this.context;
    if (draft.state.next.type !== "baseline" || !this.command || this.hasHiddenTests) return undefined;
    const built = await copy.snapshot(draft.batch, signal).catch((error: unknown) => {
      if (!isUnstorable(error)) throw error;
    });
    if (built === undefined) return undefined;
    return this.#transplant(draft.state.baseline, built.tree, { withBuilds: true, withDownloads: true });
  }

  #transplant(tree: Hash, source: Hash, which: StartCaches | { withBuilds: true; withDownloads: true }): Promise<Hash> {
    const { store, draft } = this.context;
    return transplantCaches(store, draft.batch, { tree, source, origin: draft.state.origin.tree, ...which });
  }
}
