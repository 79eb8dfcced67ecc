import { existsSync } from "node:fs";
import { join, resolve } from "node:path";
import type { ScheduleHandle, ScheduleOverlapPolicy } from "@temporalio/client";
import { errorMessage, isNamed, RefusedError, UsageError } from "../../core/errors.ts";
import { parseInput } from "../../core/parse.ts";
import { GitSource, type Overlap, type Schedule, SCHEDULE_KEYS, ScheduleName, Timing } from "../../core/schedule.ts";
import type { TaskDefinition } from "../../core/task/definition.ts";
import { Task } from "../../core/task/task.ts";
import { oneLine } from "../../core/text.ts";
import { type Duration, durationMs } from "../../core/units.ts";
import { deleteSchedule, insertSchedule, readSchedules, type StoredSchedule } from "../../store/schedules.ts";
import type { ClientContext } from "../context.ts";
import { prepareRun } from "../runs/start.ts";
import { hiddenInWorkspace } from "../tasks/hidden-tests.ts";
import { locateWorkspace, type WorkspaceLocation } from "../tasks/location.ts";
import { keysFor, saveKeys } from "../tasks/models.ts";

export interface ScheduleOptions<Input = unknown> {
  /** Give one of these two. */
  cron?: string;
  every?: Duration;
  /** For `cron`. Default: this machine's. */
  timeZone?: string;
  /** Default: `skip`. */
  overlap?: Overlap;
  /** The folder to take a snapshot of at each firing. Default: as for `start`. */
  workspace?: string;
  /** In place of a folder: a repository to fetch, and its branch, tag or commit (default: HEAD). */
  git?: string;
  ref?: string;
  input?: Input;
}

export interface ScheduleInfo extends Timing {
  name: string;
  source: string;
  isPaused: boolean;
  next?: string;
  lastRun?: string;
  /** Why the last firing started no run. */
  lastProblem?: string;
}

const POLICIES: Record<Overlap, ScheduleOverlapPolicy> = {
  skip: "SKIP",
  queue: "BUFFER_ONE",
  cancel: "CANCEL_OTHER",
  allow: "ALLOW_ALL",
};

const LOST = "Temporal does not have this schedule, as after a restore. `drover schedule resume` brings it back.";

/** Runs that start by the clock, on Temporal Schedules. */
export class Schedules {
  readonly #context: ClientContext;

  constructor(context: ClientContext) {
    this.#context = context;
  }

  /** The task, its code and your keys are stored as they are now. Only the files are taken afresh each time. */
  async create<Input>(
    name: string,
    definition: TaskDefinition<Input, unknown>,
    options: ScheduleOptions<NoInfer<Input>>,
  ): Promise<ScheduleInfo> {
    const { store } = this.#context;
    const { cron, every, timeZone = Intl.DateTimeFormat().resolvedOptions().timeZone, overlap = "skip" } = options;
    parseInput(ScheduleName, name, "The schedule's name");
    const timing = parseInput(Timing, { cron, every, timeZone, overlap }, "The schedule");
    if (this.#context.settings.hasExternalWorkers && options.git === undefined)
      throw new UsageError("Outside workers cannot read a folder of this machine. Name a repository with --git URL.");
    await this.#context.requireWorker();
    const location = options.git === undefined ? await locateWorkspace(options.workspace) : undefined;
    const { batch, task, keys, ...fixed } = await prepareRun(this.#context, definition, {
      input: options.input,
      location,
    });
    const schedule: Schedule = {
      ...fixed,
      task: await batch.putJson(task),
      source: await sourceOf(task, location, options),
      timing,
    };
    const hash = await batch.putJson(schedule);
    await batch.flush();
    if (!(await insertSchedule(store, name, hash)))
      throw new RefusedError(`There is a schedule named ${name} already. Delete it first.`);
    try {
      await saveKeys(this.#context, [SCHEDULE_KEYS + name], keys);
      await this.#register(name, timing);
    } catch (error) {
      await this.#forget(name);
      throw error;
    }
    // It exists, whether or not Temporal says when it fires.
    return this.#describe({ ...schedule, name }).catch(() => infoOf({ ...schedule, name }));
  }

  async list(): Promise<ScheduleInfo[]> {
    return Promise.all((await readSchedules(this.#context.store)).map((schedule) => this.#describe(schedule)));
  }

  async pause(name: string): Promise<void> {
    await (await this.#existing(name)).pause().catch(explainUnknown);
  }

  /** Also brings back one that Temporal does not have, with your keys as they are now. */
  async resume(name: string): Promise<void> {
    const schedule = await this.#stored(name);
    try {
      await (await this.#handle(schedule.name)).unpause();
    } catch (error) {
      unlessUnknown(error);
      const task = await this.#context.store.blobs.readJson(schedule.task, Task);
      const holder = SCHEDULE_KEYS + schedule.name;
      await saveKeys(this.#context, [holder], await keysFor(this.#context, { ...schedule.choice, task }, holder));
      await this.#register(schedule.name, schedule.timing);
    }
  }

  /** Fires now, under the schedule's overlap policy, even if it is paused. */
  async trigger(name: string): Promise<void> {
    const { timing } = await this.#stored(name);
    await (await this.#handle(name)).trigger(POLICIES[timing.overlap]).catch(explainUnknown);
  }

  /** Its runs stay, and go on. */
  async delete(name: string): Promise<void> {
    await (await this.#existing(name)).delete().catch(unlessUnknown);
    await this.#forget(name);
  }

  async #register(name: string, { cron, every, timeZone, overlap }: Timing): Promise<void> {
    const { schedule } = await this.#context.temporal();
    const { scheduleId } = await this.#handle(name);
    try {
      await schedule.create({
        scheduleId,
        spec:
          every === undefined
            ? { cronExpressions: [cron ?? ""], timezone: timeZone }
            : { intervals: [{ every: durationMs(every) }] },
        action: {
          type: "startWorkflow",
          workflowType: "firing",
          args: [name],
          workflowId: scheduleId,
          taskQueue: this.#context.store.taskQueue,
        },
        // Temporal's default would make up for a year of missed firings.
        policies: { overlap: POLICIES[overlap], catchupWindow: "1 day" },
      });
    } catch (error) {
      const cause = errorMessage((error instanceof Error && error.cause) || error);
      if (!/invalid schedule spec|cron/i.test(cause)) throw error;
      throw new UsageError(
        `"${cron}" is not a cron expression, such as "0 3 * * 1-5": ${cause.replace(/^\d+ \w+: /, "")}`,
        { cause: error },
      );
    }
  }

  async #describe(schedule: StoredSchedule): Promise<ScheduleInfo> {
    const found = await (await this.#handle(schedule.name)).describe().catch(unlessUnknown);
    const isPaused = found?.state.paused ?? true;
    return {
      ...infoOf(schedule),
      isPaused,
      next: isPaused ? undefined : found?.info.nextActionTimes[0]?.toISOString(),
      lastProblem: found ? schedule.lastProblem : LOST,
    };
  }

  async #existing(name: string): Promise<ScheduleHandle> {
    return this.#handle((await this.#stored(name)).name);
  }

  async #stored(name: string): Promise<StoredSchedule> {
    const [schedule] = await readSchedules(this.#context.store, oneLine(name));
    if (schedule) return schedule;
    throw new UsageError(`There is no schedule "${oneLine(name)}". \`drover schedule list\` shows them.`);
  }

  async #handle(name: string): Promise<ScheduleHandle> {
    return (await this.#context.temporal()).schedule.getHandle(`${name}-${this.#context.store.id.slice(0, 8)}`);
  }

  async #forget(name: string): Promise<void> {
    await deleteSchedule(this.#context.store, name);
    await this.#context.credentials.forget(SCHEDULE_KEYS + name);
  }
}

function infoOf({ name, source, timing, lastRun }: StoredSchedule): ScheduleInfo {
  const where = "git" in source ? `${source.git} ${source.ref}` : join(source.directory, source.folder ?? "");
  return { name, ...timing, source: where, isPaused: false, lastRun };
}

async function sourceOf(
  task: Task,
  location: WorkspaceLocation | undefined,
  { git = "", ref }: ScheduleOptions,
): Promise<Schedule["source"]> {
  // A path is made absolute, since the worker is somewhere else.
  if (location === undefined)
    return parseInput(GitSource, { git: existsSync(git) ? resolve(git) : git, ref: ref ?? "HEAD" }, "The schedule");
  if (ref !== undefined) throw new UsageError("A ref needs a repository. Give it with --git URL.");
  const { workspacePath: directory, folder } = location;
  return { directory, folder, hidden: await hiddenInWorkspace(task, directory) };
}

function explainUnknown(error: unknown): never {
  unlessUnknown(error);
  throw new RefusedError(LOST, { cause: error });
}

function unlessUnknown(error: unknown): undefined {
  if (isNamed(error, "ScheduleNotFoundError")) return undefined;
  throw error;
}
