// The background process that owns a home's stack. Settings come in the environment, the rest in the one argument.
import { existsSync, rmSync } from "node:fs";
import { setTimeout as sleep } from "node:timers/promises";
import { z } from "zod";
import { errorMessage } from "../../core/errors.ts";
import { ownPortsPath } from "../../store/settings/addresses.ts";
import { readSettings, type Settings } from "../../store/settings/settings.ts";
import { openFront } from "./parts/front/index.ts";
import { directoryId, layout, replaceJson } from "./home.ts";
import { type Lock, tryLock } from "./lock.ts";
import { logPath, trimLog } from "./logs.ts";
import { rememberedAddresses } from "./parts/addresses.ts";
import { InspectorListener } from "./parts/inspector.ts";
import { describePostgres, postgresPart } from "./parts/postgres.ts";
import { describeTemporal, temporalPart } from "./parts/temporal.ts";
import { note, type Part, PART_TITLES, Watchdog } from "./parts/watchdog.ts";
import { workerPart } from "./parts/worker.ts";
import { thisProcess } from "./processes.ts";
import { fingerprints } from "./settings.ts";
import { missingParts, type PartName, readState, type StackState } from "./state.ts";
import { stopOrphans } from "./stop.ts";

const programsSchema = z.object({
  postgresBin: z.string().optional(),
  temporal: z.object({ cli: z.string(), canDisableNews: z.boolean() }).optional(),
  guard: z.string().optional(),
});
/** The servers to run locally. */
export type Programs = z.infer<typeof programsSchema>;

const requestSchema = z.object({ programs: programsSchema, withoutWorker: z.boolean() });
export type SupervisorRequest = z.infer<typeof requestSchema>;

const CHECK_INTERVAL_MS = 500;

class Supervisor {
  readonly #home: string;
  readonly #lock: Lock;
  readonly #state: StackState;
  readonly #watchdogs = new Map<PartName, Watchdog>();
  readonly #stopRequest = new AbortController();
  #published = "";
  #hasBeenUp = false;
  #fatalProblem: string | undefined;

  constructor(settings: Settings, lock: Lock) {
    this.#home = settings.home;
    this.#lock = lock;
    this.#state = {
      homeId: directoryId(settings.home),
      supervisor: thisProcess(),
      stopping: false,
      isPrivate: true,
      settings: fingerprints(settings),
      sandbox: { workspaceBackend: settings.workspaceBackend, landlockAbi: settings.landlockAbi },
      parts: {},
    };
  }

  async run(settings: Settings, { programs, withoutWorker }: SupervisorRequest): Promise<void> {
    const { signal } = this.#stopRequest;
    this.#state.withoutWorker = withoutWorker;
    process.on("SIGTERM", () => this.#stopRequest.abort());
    process.on("SIGINT", () => this.#stopRequest.abort());
    // A command is waiting for the whole stack.
    process.on("SIGUSR2", () => {
      this.#state.withoutWorker = false;
      this.#watchdogs.forEach((watchdog) => watchdog.wake());
    });
    await stopOrphans(readState(this.#home));
    rmSync(ownPortsPath(this.#home), { force: true });
    const inspector = new InspectorListener(settings, this.#state);
    await inspector.open();
    for (const part of await this.#parts(settings, programs)) this.#keep(part);
    // The lock goes when the home is deleted. The request goes with a `drover down` that came too early to see this process.
    while (!signal.aborted && this.#lock.isHeld() && existsSync(layout(this.#home).wantedBuild)) {
      tolerate(() => inspector.refresh());
      this.#publish();
      for (const name of [...this.#watchdogs.keys(), "supervisor"] as const) {
        tolerate(() => trimLog(logPath(this.#home, name)));
      }
      await sleep(CHECK_INTERVAL_MS, undefined, { signal }).catch(() => {});
    }
    // First, because any client of the SDK starts a stack that it finds stopping.
    inspector.close();
    await this.#stop();
  }

  /** The addresses of the local servers go into the state. */
  async #parts(settings: Settings, { postgresBin, temporal, guard }: Programs): Promise<Part[]> {
    const home = this.#home;
    const addresses = rememberedAddresses(home);
    const front = temporal && (await openFront(home, addresses, guard !== undefined));
    this.#state.postgres = postgresBin ? describePostgres(home, addresses.token) : undefined;
    this.#state.temporal = temporal && describeTemporal(addresses, temporal.cli);
    if (this.#lock.isHeld()) tolerate(() => replaceJson(layout(home).addresses, addresses));
    const parts: Part[] = [];
    if (postgresBin) parts.push(postgresPart({ home, token: addresses.token, bin: postgresBin }));
    if (temporal && front) parts.push(temporalPart({ home, program: temporal, guard, front }));
    return [...parts, workerPart(settings, this.#state, front?.socket.fd)];
  }

  #keep(part: Part): void {
    // Without the lock, whatever is now at the home's path is another stack's.
    const canStart = () => this.#lock.isHeld() && (part.canStart?.() ?? true);
    const onChange = (running: StackState["parts"][PartName]) => {
      this.#state.parts[part.name] = running;
      if (missingParts(this.#state).length === 0) {
        this.#hasBeenUp = true;
        this.#state.failure = undefined;
      }
      this.#publish();
    };
    const onCannotStart = (cause: string) => this.#reportFailure(part.name, cause);
    this.#watchdogs.set(part.name, new Watchdog({ ...part, canStart }, { home: this.#home, onChange, onCannotStart }));
  }

  /** A stack that has been up may have runs waiting, so it keeps trying. One that never was leaves nothing behind. */
  #reportFailure(name: PartName, cause: string): void {
    const problem = `${PART_TITLES[name]} could not start: ${cause}`;
    note(problem);
    const message = `${problem}\nThe logs are in ${layout(this.#home).logs}. \`drover doctor\` checks the usual causes.`;
    if (this.#hasBeenUp) {
      this.#state.failure = { atMs: Date.now(), message: `${message} \`drover down\` ends the retries.` };
      this.#publish();
    } else {
      this.#fatalProblem ??= message;
      this.#stopRequest.abort();
    }
  }

  async #stop(): Promise<void> {
    this.#state.stopping = true;
    this.#publish();
    await this.#watchdogs.get("worker")?.stop();
    await Promise.all([...this.#watchdogs.values()].map((watchdog) => watchdog.stop()));
    await stopOrphans(this.#state);
    if (this.#fatalProblem) this.#state.failure = { atMs: Date.now(), message: this.#fatalProblem };
    this.#publish();
  }

  #publish(): void {
    const json = JSON.stringify(this.#state);
    if (json === this.#published || !this.#lock.isHeld()) return;
    tolerate(() => {
      replaceJson(layout(this.#home).state, this.#state);
      this.#published = json;
    });
  }
}

/** A full disk must not end supervision. The write is tried again later. */
function tolerate(write: () => void): void {
  try {
    write();
  } catch (error) {
    console.error(errorMessage(error));
  }
}

// The log is on that same disk.
for (const stream of [process.stdout, process.stderr]) stream.on("error", () => {});
const settings = readSettings(process.env);
const lock = tryLock(layout(settings.home).lock);
if (lock) await new Supervisor(settings, lock).run(settings, requestSchema.parse(JSON.parse(process.argv[2] ?? "")));
lock?.[Symbol.dispose]();
process.exit(0);
