import type {
  Branch,
  ChangesPage,
  InspectedStep,
  Proofs,
  RunProgress,
  StatePage,
  UsageSample,
} from "../../../core/inspection.ts";
import { statusOf } from "../../../core/run/machine.ts";
import { hasEnded } from "../../../core/run/status.ts";
import type { Run } from "../../../store/trace/runs.ts";
import { headPosition } from "../../../store/trace/steps.ts";
import type { ClientContext } from "../../context.ts";
import { progressAt } from "../../runs/watch.ts";
import { artifactAt, proofsAt } from "./proofs.ts";
import { statePage } from "./state.ts";
import { branchesOf, changesPage, type ChangesRequest, inspectSteps, usageSamples } from "./steps.ts";

/** Reads a run for display. Each reading is a page or a sample, and sensitive values are masked in all. */
export class Inspection {
  readonly #context: ClientContext;
  readonly #run: Run;

  constructor(context: ClientContext, run: Run) {
    this.#context = context;
    this.#run = run;
  }

  /** Steps `from` to `to`. Throws if there is no step `to`. */
  steps(from: number, to = from): Promise<InspectedStep[]> {
    return inspectSteps(this.#context.store, this.#run, { from, to });
  }

  /** Undefined once the run has ended. */
  async activity(): Promise<RunProgress | undefined> {
    const head = await this.#head();
    return hasEnded(statusOf(head.state)) ? undefined : progressAt(this.#context.store, head);
  }

  /** The run's whole tree, oldest first. */
  branches(): Promise<Branch[]> {
    return branchesOf(this.#context.store, this.#run.rootId);
  }

  /** Running totals, after each of its own steps or, in a long run, after evenly spaced ones. */
  async usage(): Promise<UsageSample[]> {
    return usageSamples(this.#context.store, await this.#head());
  }

  /** The owner's checks and the plan's, each with its evidence. */
  async proofs(): Promise<Proofs> {
    return proofsAt(this.#context.store, await this.#head());
  }

  /** A screenshot, response or table that the run's evidence names. */
  async artifact(hash: string): Promise<Buffer> {
    return artifactAt(this.#context.store, await this.#head(), hash);
  }

  /** One page of a diff. */
  changes(request: ChangesRequest = {}): Promise<ChangesPage> {
    return changesPage(this.#context.store, this.#run, request);
  }

  /** The shared state as this run sees it, with one page of its history. Null if the task has none. */
  async state(options: { before?: number } = {}): Promise<StatePage | null> {
    return statePage(this.#context.store, await this.#head(), options);
  }

  #head() {
    return headPosition(this.#context.store, this.#run);
  }
}
