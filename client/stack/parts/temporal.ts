import { existsSync, fsyncSync, mkdirSync, rmSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import { SEARCH_ATTRIBUTES } from "../../../core/temporal/details.ts";
import { ownPortsPath } from "../../../store/settings/addresses.ts";
import { withFile } from "../../files.ts";
import type { Front, ServerPorts } from "./front/index.ts";
import { askUi } from "./front/ui.ts";
import { layout, replaceJson } from "../home.ts";
import { listeningPorts } from "../processes.ts";
import type { TemporalProgram } from "../programs/find.ts";
import type { StackState } from "../state.ts";
import { type Addresses, freePort } from "./addresses.ts";
import type { Part } from "./watchdog.ts";

interface TemporalOptions {
  home: string;
  program: TemporalProgram;
  /** The launcher, if its guard works here. */
  guard: string | undefined;
  front: Front;
}

/** A stock dev server looks at its task queue 20 times a second, which makes every step five times slower. */
const TUNING = [
  "history.transferProcessorMaxPollRPS=10000",
  "system.enableActivityEagerExecution=true",
  "matching.numTaskqueueReadPartitions=1",
  "matching.numTaskqueueWritePartitions=1",
];

/** A frozen worker's open polls each swallow a retry. So they end before a step's heartbeat times out, not after 60 s. */
const SHORT_POLLS = 'matching.longPollExpirationInterval="6s"';

/** Sealing makes a summary longer than the 400 bytes that Temporal allows by default. */
const LONG_SUMMARIES = "limit.userMetadataSummarySize=1000";

/** Relative, because Temporal puts the name into a URI without escaping it. */
const DATABASE = "temporal.db";

export function describeTemporal(
  { temporalPort, uiPort }: Addresses,
  cli: string,
): NonNullable<StackState["temporal"]> {
  return { address: `127.0.0.1:${temporalPort}`, ui: `http://127.0.0.1:${uiPort}`, cli };
}

export function temporalPart(options: TemporalOptions): Part {
  const { home, program, guard, front } = options;
  const directory = layout(home).temporal;
  // Temporal creates its tables only if the file is absent, so a first start that was cut short must be undone.
  const unfinished = join(directory, "first-start");
  return {
    name: "temporal",
    async prepare() {
      if (existsSync(unfinished) || !existsSync(join(directory, DATABASE))) {
        mkdirSync(directory, { recursive: true, mode: 0o700 });
        for (const suffix of ["", "-wal", "-shm"]) rmSync(join(directory, DATABASE + suffix), { force: true });
        writeFileSync(unfinished, "");
      }
      const grpc = front.guarded?.port ?? (await freePort());
      const ports = { grpc, ui: await freePort(undefined, grpc) };
      return {
        command: [...(guard ? [guard, "--guard", String(grpc)] : []), ...command(program, ports)],
        cwd: directory,
        env: { PATH: process.env.PATH, HOME: directory, TEMPORAL_VERSION_CHECK_DISABLED: "1" },
        socket: front.guarded?.fd,
        onEnd: () => front.cut(),
        async isReady({ pid, output }) {
          // The banner shows that this process got the port, and not another that raced it there.
          if (!/UI: +http/.test(output())) return false;
          if (!(await servesNamespace(ports.ui))) return false;
          const listening = listeningPorts(pid);
          if (!listening.includes(ports.ui)) return false;
          replaceJson(ownPortsPath(home), [...new Set([...listening, ...front.ports])]);
          await front.leadTo(ports);
          rmSync(unfinished, { force: true });
          withFile(directory, "r", fsyncSync);
          return true;
        },
      };
    },
  };
}

function command({ cli, canDisableNews }: TemporalProgram, ports: ServerPorts): string[] {
  return [
    cli,
    "server",
    "start-dev",
    "--ip=127.0.0.1",
    `--port=${ports.grpc}`,
    `--ui-port=${ports.ui}`,
    `--db-filename=${DATABASE}`,
    "--sqlite-pragma=journal_mode=WAL",
    ...[...TUNING, SHORT_POLLS, LONG_SUMMARIES].map((value) => `--dynamic-config-value=${value}`),
    ...Object.values(SEARCH_ATTRIBUTES).map((name) => `--search-attribute=${name}=Keyword`),
    ...(canDisableNews ? ["--ui-disable-news-fetch"] : []),
  ];
}

/** The UI asks the gRPC port in turn, so one answer covers both. */
async function servesNamespace(port: number): Promise<boolean> {
  const asked = askUi({ port, path: "/api/v1/namespaces/default", signal: AbortSignal.timeout(2000) });
  return (await asked.catch(() => undefined))?.destroy().statusCode === 200;
}
