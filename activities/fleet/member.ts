import { randomBytes } from "node:crypto";
import { setMaxListeners } from "node:events";
import { hostname } from "node:os";
import { setInterval } from "node:timers/promises";
import { LRUCache } from "lru-cache";
import type { Logger } from "pino";
import type { Grants } from "../../core/sandbox/grants.ts";
import type { WorkerSettings } from "../../store/settings/worker.ts";
import type { Store } from "../../store/store.ts";
import { presentWorkers, reportGone, reportPresent, WORKER_REPORT_MS, type WorkerInfo } from "../../store/workers.ts";

/** This worker's place among those that serve its task queue. */
export class FleetMember {
  readonly info: WorkerInfo;
  /** The last step of each run that this worker began. */
  readonly begun = new LRUCache<string, number>({ max: 100_000 });
  /** The ports of the workers on this machine, whatever their queue. */
  localPorts: number[];
  #present: WorkerInfo[] = [];
  readonly #draining = new AbortController();
  readonly draining: AbortSignal = this.#draining.signal;

  constructor(
    private readonly store: Store,
    private readonly log: Logger,
    { metrics, health }: WorkerSettings,
    private readonly ceiling: Grants | undefined,
  ) {
    const ports = [metrics, health].flatMap((address) => address?.port ?? []);
    this.info = {
      id: randomBytes(6).toString("hex"),
      host: hostname(),
      pid: process.pid,
      taskQueue: store.taskQueue,
      ports,
    };
    this.localPorts = ports;
    setMaxListeners(0, this.draining);
  }

  get hasPeers(): boolean {
    return this.#present.some(({ id }) => id !== this.info.id);
  }

  /** The newest worker does the chores that one should do for all, so a restarted one need not wait for its old self. */
  get isHousekeeper(): boolean {
    return !this.draining.aborted && this.#present[0]?.id === this.info.id;
  }

  async report(): Promise<void> {
    await reportPresent(this.store, this.info, this.ceiling);
    const all = await presentWorkers(this.store);
    this.localPorts = [this.info, ...all].flatMap(({ host, ports }) => (host === this.info.host ? ports : []));
    const present = all.filter(({ taskQueue }) => taskQueue === this.info.taskQueue);
    if (present.length !== this.#present.length) this.log.info({ present: present.length }, "workers");
    this.#present = present;
  }

  /** Until the worker drains. */
  async keepReporting(): Promise<void> {
    for await (const _ of setInterval(WORKER_REPORT_MS)) {
      if (this.draining.aborted) return;
      await this.report().catch((error: unknown) => this.log.warn({ err: error }, "Postgres did not answer"));
    }
  }

  drain(): void {
    this.#draining.abort();
    // If this fails, the others notice the silence.
    reportGone(this.store, this.info.id).catch(() => {});
  }
}
