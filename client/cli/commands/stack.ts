import { setTimeout as sleep } from "node:timers/promises";
import type { Command } from "@commander-js/extra-typings";
import { z } from "zod";
import { errorMessage, RefusedError } from "../../../core/errors.ts";
import { CLI_AGENTS } from "../../../core/model/agent.ts";
import { MODEL_VARIABLES, modelAccess } from "../../../core/model/access.ts";
import { formatSize } from "../../../core/units.ts";
import { inspectorLink, inspectorOrigin } from "../../../store/settings/addresses.ts";
import { readSettings } from "../../../store/settings/settings.ts";
import { Terminal } from "../../display/terminal.ts";
import type { Diagnosis } from "../../stack/diagnose.ts";
import { ensureStack } from "../../stack/index.ts";
import { describeSandbox } from "../../stack/sandbox.ts";
import type { StackStatus } from "../../stack/status.ts";
import { repeatable, resolveRef } from "../arguments.ts";
import { outputIsOnlyAReport, report } from "../exit.ts";
import { reading, subcommand } from "../invocation.ts";

/** The local stack. */
export function addStackCommands(program: Command): void {
  const add = (name: string, description: string, work: (terminal: Terminal) => Promise<void>) =>
    subcommand(program, name, description).action((options) => work(new Terminal(options.json)));

  add("up", "start the local stack (any command that needs it does so too)", async (terminal) => {
    outputIsOnlyAReport();
    await ensureStack(readSettings(process.env), { onProgress: terminal.progress });
    await showStatus(terminal);
  });

  add("down", "stop the local stack; runs go on when it is next up", async (terminal) => {
    outputIsOnlyAReport();
    await (await import("../../stack/stop.ts")).stopStack(readSettings(process.env));
    await terminal.result({ running: false }, () => terminal.line("The stack is down. Its data stays."));
  });

  add("status", "show what is running", showStatus);
  addUiCommand(program);

  add("doctor", "check that this machine can run agents", async (terminal) => {
    const findings = await (await import("../../stack/diagnose.ts")).diagnose(readSettings(process.env));
    const models = await diagnoseModels();
    await terminal.result([...findings, ...models], () => {
      for (const { name, ok, detail } of findings) {
        const [first, ...rest] = detail.split("\n");
        terminal.line(ok ? ["green", "✓ "] : ["red", "✗ "], `${name}: ${first}`);
        for (const line of rest) terminal.line(`    ${line}`);
      }
      for (const { name, ok, detail } of models)
        terminal.line(ok ? ["green", "✓ "] : ["yellow", "! "], `${name}: ${detail}`);
    });
    // A task can name its own model, so the lack of a default, or of an agent, is no fault.
    process.exitCode = findings.every(({ ok }) => ok) ? 0 : 1;
  });
}

/** What a task that names no model would run, and the agents that it could name. */
async function diagnoseModels(): Promise<Diagnosis[]> {
  const { env } = process;
  const { diagnosisOf } = await import("../../stack/diagnose.ts");
  const { defaultModel } = await import("../../tasks/models.ts");
  const { requireAgent } = await import("../../../store/agents/check.ts");
  const model = diagnosisOf("Model", () => (modelAccess(defaultModel(env), {}, env), defaultModel(env)));
  const agents = CLI_AGENTS.map((agent) =>
    diagnosisOf(`--agent ${agent}`, async () => `version ${(await requireAgent(agent, env)).version}, logged in`),
  );
  return Promise.all([model, ...agents]);
}

async function showStatus(terminal: Terminal): Promise<void> {
  const settings = readSettings(process.env);
  const status = await (await import("../../stack/status.ts")).stackStatus(settings);
  await terminal.result(status, () => {
    if (settings.hasExternalWorkers) terminal.line("The servers and the workers are outside, so nothing runs here.");
    else if (status.running) terminal.line(["green", "The stack is up."]);
    else if (status.supervisor.pid === null) terminal.line(["yellow", "The stack is down. `drover up` starts it."]);
    else terminal.line(["yellow", "Only a part of the stack is up, so runs wait. `drover up` starts the rest."]);
    if (status.problem) terminal.line(["red", status.problem]);
    for (const [label, text] of rowsOf(status)) terminal.line(["dim", label.padEnd(10)], text);
  });
}

function rowsOf(status: StackStatus): [string, string][] {
  const { home, temporal, postgres, workers, inspector, sandbox, disk, logs } = status;
  const where = ({ outside, pid }: { outside: boolean; pid: number | null }) =>
    outside ? "outside" : pid ? `pid ${pid}` : "down";
  // Anyone may be listening at the address of a stack that is down.
  const address = (temporal.outside || temporal.pid) && temporal.address;
  const ui = temporal.pid && temporal.ui && `UI at ${temporal.ui}`;
  return [
    ["Home", home],
    ["Temporal", [where(temporal), address, ui].filter(Boolean).join(", ")],
    ["Postgres", where(postgres)],
    ["Worker", workers.map(({ pid, host }) => `pid ${pid}${host ? ` on ${host}` : ""}`).join(", ") || "down"],
    ["Inspector", inspector ?? "down"],
    ["Sandbox", describeSandbox(sandbox)],
    ["Disk", describeDisk(disk)],
    ["Logs", logs],
  ];
}

function describeDisk({ database, blobs, temporal, caches, areCachesLarger, free }: StackStatus["disk"]): string {
  const parts = { database, "large files": blobs, Temporal: temporal || null, caches, free };
  const shown = (name: string, bytes: number) =>
    `${name}${name === "caches" && areCachesLarger ? " over" : ""} ${formatSize(bytes)}`;
  return Object.entries(parts)
    .flatMap(([name, bytes]) => (bytes === null ? [] : shown(name, bytes)))
    .join(", ");
}

export function addWorkerCommand(program: Command): void {
  program
    .command("worker")
    .description("run a worker in the foreground, until SIGTERM or Ctrl-C drains it")
    .option(
      "--tasks <file>",
      "register the tasks that a code file exports, to be started by name (repeatable)",
      repeatable,
    )
    .action(async ({ tasks }) => {
      const terminal = new Terminal(false);
      const { serve } = await import("../../sdk/serve.ts");
      // What it has opened would keep it alive, and nothing restarts a worker that has not exited.
      await serve({ tasks, onProgress: (message) => terminal.notice(message) }).catch((error: unknown) =>
        process.exit(report(error)),
      );
    });
}

function addUiCommand(program: Command): void {
  subcommand(program, "ui", "open the inspector in a browser, and print its link")
    .argument("[ref]", "a run or a step to open it at")
    .option("--no-open", "only print the link")
    .action((ref, options) =>
      reading(options, async ({ drover, terminal }) => {
        const settings = readSettings(process.env);
        const visited = ref === undefined ? undefined : await resolveRef(drover, ref);
        if (settings.hasExternalWorkers) {
          await (await import("../../stack/parts/inspector.ts")).hostInspector(settings);
          terminal.notice(["dim", "The inspector is served until this command is stopped."]);
        }
        const address = inspectorLink(settings.home);
        if (address === undefined) throw new RefusedError("This stack has no inspector. Run `drover down` first.");
        const link = new URL(address);
        if (visited) {
          const { run, at } = visited;
          link.pathname = `/runs/${run.id}${at === undefined ? "" : `/steps/${at}`}`;
        }
        const ticket = await requestTicket(settings.home, link);
        await terminal.result({ url: link.href }, () => terminal.line(link.href));
        if (!options.open || options.json) return;
        const isOpened = await openInBrowser(`${link.origin}${link.pathname}?ticket=${ticket}`);
        if (!isOpened) terminal.notice(["dim", "No browser could be started. Open that link in one."]);
      }),
    );
}

/** Lends the inspector this shell's model keys, which it needs to fork a run that has ended. Returns a ticket. */
async function requestTicket(home: string, link: URL): Promise<string> {
  const names = Object.values(MODEL_VARIABLES).flatMap((variables) => Object.values(variables));
  try {
    const response = await fetch(new URL("/api/visits", inspectorOrigin(home)), {
      method: "POST",
      headers: { authorization: `Bearer ${link.searchParams.get("token")}` },
      body: JSON.stringify({ keys: Object.fromEntries(names.map((name) => [name, process.env[name]])) }),
    });
    return z.object({ ticket: z.string() }).parse(await response.json()).ticket;
  } catch (cause) {
    throw new RefusedError(
      `The inspector does not answer (${errorMessage(cause)}). See supervisor.log, in the logs that \`drover status\` names.`,
      { cause },
    );
  }
}

/** An opener that is still running after this long has become the browser. */
const OPENER_MS = 1500;

async function openInBrowser(url: string): Promise<boolean> {
  const { execa } = await import("execa");
  const program = process.env.BROWSER || (process.platform === "darwin" ? "open" : "xdg-open");
  const opener = execa(program, [url], { detached: true, cleanup: false, stdio: "ignore", reject: false });
  opener.unref();
  return Promise.race([opener.then(({ failed }) => !failed), sleep(OPENER_MS, true)]);
}
