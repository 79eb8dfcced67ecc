// Temporal starts a firing for whoever asks. This is the owner's own record of when each schedule may have one.
import proto, { type temporal } from "@temporalio/proto";
import { z } from "zod";
import { readJson } from "../../../../files.ts";
import { replaceJson } from "../../../home.ts";
import type { Key } from "./key.ts";
import { api, is, openPart, type Place } from "./messages.ts";
import { type DevServer, msOf, unlessGone } from "./server.ts";

const DAY_MS = 86_400_000;
/** From one 29 February to the next. */
const HORIZON_MS = 8 * 366 * DAY_MS;
const CLOCK_SLACK_MS = 1000;
const REMEMBERED_FIRINGS = 100;

const Entry = z.object({
  namespace: z.string(),
  scheduleId: z.string(),
  /** What its firings are started with. */
  input: z.string(),
  spec: z.string(),
  cancelsOthers: z.boolean(),
  isPaused: z.boolean(),
  nextMs: z.number().nullable(),
  /** The owner's, which have not fired yet. */
  triggers: z.int(),
  /** Executions. */
  admitted: z.array(z.string()),
});
type Entry = z.infer<typeof Entry>;
type Named = Pick<Entry, "namespace" | "scheduleId">;

export class Firings {
  #entries: Entry[] | undefined;
  #turn: Promise<unknown> = Promise.resolve();

  constructor(
    private readonly path: string,
    private readonly key: Key,
    private readonly server: DevServer,
  ) {
    this.#entries = readJson(path, z.array(Entry));
  }

  get hasRecord(): boolean {
    return this.#entries !== undefined;
  }

  /** Takes the schedules that a home has as the owner's, with the day of firings that they may make up for. */
  async adopt(namespace: string): Promise<void> {
    const recordAll = async () => {
      let nextPageToken: Uint8Array | undefined;
      do {
        const page = await this.server.workflows.listSchedules({ namespace, nextPageToken });
        for (const { scheduleId } of page.schedules)
          await this.#record({ namespace, scheduleId: scheduleId ?? "" }, Date.now() - DAY_MS).catch(unlessGone);
        ({ nextPageToken } = page);
      } while (nextPageToken.length > 0);
    };
    await this.#inTurn(recordAll).catch((error: unknown) => {
      this.#entries = undefined;
      throw error;
    });
  }

  /** Sends a request of the owner's, and notes what it does to a schedule. */
  follow<Response>(request: object, send: () => Promise<Response>): Promise<Response> {
    const { v1: calls } = api.workflowservice;
    const andThen = (note: () => Promise<void> | void) =>
      this.#inTurn(async () => {
        const response = await send();
        await note();
        return response;
      });
    if (is(request, calls.CreateScheduleRequest) || is(request, calls.UpdateScheduleRequest))
      return andThen(() => this.#record(request, Date.now() - CLOCK_SLACK_MS));
    if (is(request, calls.PatchScheduleRequest)) return andThen(() => this.#patch(request));
    if (is(request, calls.DeleteScheduleRequest)) return andThen(() => this.#replace(request));
    return send();
  }

  /** Whether the clock or the owner has asked for this firing. Each time and each trigger is good for one. */
  admits({ workflowId, runId }: Place, input: temporal.api.common.v1.IPayloads | null | undefined): Promise<boolean> {
    return this.#inTurn(async () => {
      const given = this.#textOf(input);
      const entry = this.#entries?.find((each) => each.input === given && workflowId?.startsWith(each.scheduleId));
      if (!entry || !workflowId || !runId) return false;
      if (entry.admitted.includes(runId)) return true;
      if (isDue(entry, Date.now())) {
        // Temporal ends the id with the time that the firing is for.
        const forMs = Math.min(Date.parse(workflowId.slice(entry.scheduleId.length + 1)) || Infinity, Date.now());
        entry.nextMs = await this.#firstAfter(entry, Math.max(forMs, entry.nextMs ?? 0)).catch(unlessGone);
      } else if (entry.triggers > 0) entry.triggers--;
      else return false;
      entry.admitted = [runId, ...entry.admitted].slice(0, REMEMBERED_FIRINGS);
      return true;
    });
  }

  /** Whether this is a firing that must make way for the next. */
  isReplaced({ runId }: Place, atMs: number): Promise<boolean> {
    return this.#inTurn(async () => {
      const entry = this.#entries?.find(({ admitted }) => admitted.includes(runId ?? ""));
      return entry?.cancelsOthers === true && (entry.triggers > 0 || isDue(entry, atMs));
    });
  }

  async #record({ namespace, scheduleId }: Named, sinceMs: number): Promise<void> {
    const named = { namespace, scheduleId };
    const { schedule } = await this.server.workflows.describeSchedule(named);
    const spec = specOf(schedule);
    this.#replace(named, {
      ...named,
      input: this.#textOf(schedule?.action?.startWorkflow?.input),
      spec,
      cancelsOthers:
        schedule?.policies?.overlapPolicy === api.enums.v1.ScheduleOverlapPolicy.SCHEDULE_OVERLAP_POLICY_CANCEL_OTHER,
      isPaused: schedule?.state?.paused ?? false,
      nextMs: await this.#firstAfter({ ...named, spec }, sinceMs),
      triggers: 0,
      admitted: this.#find(named)?.admitted ?? [],
    });
  }

  async #patch({ patch, ...named }: temporal.api.workflowservice.v1.PatchScheduleRequest): Promise<void> {
    const entry = this.#find(named);
    if (!entry) return;
    if (patch?.triggerImmediately) entry.triggers++;
    if (patch?.pause) entry.isPaused = true;
    if (patch?.unpause && entry.isPaused)
      Object.assign(entry, { isPaused: false, nextMs: await this.#firstAfter(entry, Date.now() - CLOCK_SLACK_MS) });
  }

  /** Temporal reads the calendar. Its answer counts only if the schedule was the owner's before and after. */
  async #firstAfter({ namespace, scheduleId, spec }: Named & Pick<Entry, "spec">, ms: number): Promise<number | null> {
    const { workflows } = this.server;
    const named = { namespace, scheduleId };
    const time = (atMs: number) => proto.google.protobuf.Timestamp.fromObject({ seconds: Math.floor(atMs / 1000) });
    const before = await workflows.describeSchedule(named);
    const range = { startTime: time(ms), endTime: time(ms + HORIZON_MS) };
    const { startTime: times } = await workflows.listScheduleMatchingTimes({ ...named, ...range });
    const { conflictToken } = await workflows.describeSchedule(named);
    if (specOf(before.schedule) !== spec) return null;
    if (Buffer.compare(before.conflictToken, conflictToken) !== 0) throw new Error(`${scheduleId} has just changed.`);
    return times.map(msOf).find((atMs) => atMs > ms) ?? null;
  }

  #textOf(input: temporal.api.common.v1.IPayloads | null | undefined): string {
    const payload = { ...input?.payloads?.[0] };
    openPart(this.key, payload);
    return Buffer.from(payload.data ?? []).toString();
  }

  #find({ namespace, scheduleId }: Named): Entry | undefined {
    return this.#entries?.find((entry) => entry.namespace === namespace && entry.scheduleId === scheduleId);
  }

  #replace(named: Named, ...entries: Entry[]): void {
    const old = this.#find(named);
    this.#entries = [...(this.#entries ?? []).filter((entry) => entry !== old), ...entries];
  }

  /** One at a time, so that a firing waits for the note of the request that caused it. */
  #inTurn<Result>(work: () => Promise<Result>): Promise<Result> {
    const done = this.#turn.then(async () => {
      const result = await work();
      replaceJson(this.path, (this.#entries ??= []));
      return result;
    });
    this.#turn = done.catch(() => {});
    return done;
  }
}

function isDue(entry: Entry, atMs: number): boolean {
  return !entry.isPaused && entry.nextMs !== null && entry.nextMs <= atMs + CLOCK_SLACK_MS;
}

function specOf(schedule: temporal.api.schedule.v1.ISchedule | null | undefined): string {
  return Buffer.from(api.schedule.v1.ScheduleSpec.encode(schedule?.spec ?? {}).finish()).toString("base64");
}
