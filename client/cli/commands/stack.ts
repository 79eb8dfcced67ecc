import type { Command } from "@commander-js/extra-typings";
import { errorMessage } from "../../../core/errors.ts";
import { CLI_AGENTS, type CliAgent } from "../../../core/model/agent.ts";
import { modelAccess } from "../../../core/model/model.ts";
import { formatSize } from "../../../core/units.ts";
import { readSettings } from "../../../store/settings/settings.ts";
import { Terminal } from "../../display/terminal.ts";
import { diagnose, type Diagnosis, ensureStack, type StackStatus, stackStatus, stopStack } from "../../stack/index.ts";
import { describeSandbox } from "../../stack/sandbox.ts";
import { repeatable } from "../arguments.ts";
import { JSON_FLAG } from "../invocation.ts";
import { addUiCommand } from "./ui.ts";

/** The local stack. */
export function addStackCommands(program: Command): void {
  const add = (name: string, description: string, work: (terminal: Terminal) => Promise<void>) =>
    program
      .command(name)
      .description(description)
      .option(...JSON_FLAG)
      .action((options) => work(new Terminal(options.json)));

  add("up", "start the local stack (any command that needs it does so too)", async (terminal) => {
    await ensureStack(readSettings(process.env), { onProgress: (message) => terminal.notice(["dim", message]) });
    await showStatus(terminal);
  });

  add("down", "stop the local stack; runs go on when it is next up", async (terminal) => {
    await stopStack(readSettings(process.env));
    await terminal.result({ running: false }, () => terminal.line("The stack is down. Its data stays."));
  });

  add("status", "show what is running", showStatus);
  addUiCommand(program);

  add("doctor", "check that this machine can run agents", async (terminal) => {
    const findings = await diagnose(readSettings(process.env));
    const models = await Promise.all([diagnoseModel(), ...CLI_AGENTS.map(diagnoseAgent)]);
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

async function diagnoseModel(): Promise<Diagnosis> {
  try {
    const model = (await import("../../tasks/models.ts")).defaultModel(process.env);
    modelAccess(model, {}, process.env);
    return { name: "Model", ok: true, detail: model };
  } catch (error) {
    return { name: "Model", ok: false, detail: errorMessage(error) };
  }
}

async function diagnoseAgent(agent: CliAgent): Promise<Diagnosis> {
  const name = `--agent ${agent}`;
  try {
    const { version } = await (await import("../../../store/agents/check.ts")).requireAgent(agent, process.env);
    return { name, ok: true, detail: `version ${version}, logged in` };
  } catch (error) {
    return { name, ok: false, detail: errorMessage(error) };
  }
}

async function showStatus(terminal: Terminal): Promise<void> {
  const settings = readSettings(process.env);
  const status = await stackStatus(settings);
  await terminal.result(status, () => {
    if (settings.hasExternalWorkers) terminal.line("The servers and the workers are outside, so nothing runs here.");
    else
      terminal.line(
        status.running ? ["green", "The stack is up."] : ["yellow", "The stack is down. `drover up` starts it."],
      );
    if (status.problem) terminal.line(["red", status.problem]);
    for (const [label, text] of rowsOf(status)) terminal.line(["dim", label.padEnd(10)], text);
  });
}

function rowsOf({
  home,
  temporal,
  postgres,
  workers,
  inspector,
  sandbox,
  disk,
  logs,
}: StackStatus): [string, string][] {
  const where = ({ outside, pid }: { outside: boolean; pid: number | null }) =>
    outside ? "outside" : pid ? `pid ${pid}` : "down";
  return [
    ["Home", home],
    [
      "Temporal",
      [where(temporal), temporal.address, temporal.pid && temporal.ui && `UI at ${temporal.ui}`]
        .filter(Boolean)
        .join(", "),
    ],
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
      await (await import("../../sdk/serve.ts")).serve({ tasks, onProgress: (message) => terminal.notice(message) });
    });
}
