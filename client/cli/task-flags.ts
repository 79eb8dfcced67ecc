import { existsSync } from "node:fs";
import { join } from "node:path";
import { type Command, Option, type OptionValues } from "@commander-js/extra-typings";
import { type Defaults, DEFAULTS_FILE } from "../../core/defaults.ts";
import { RefusedError, UsageError } from "../../core/errors.ts";
import { type Check, describeCheck } from "../../core/gate/check.ts";
import { agentModel, CLI_AGENTS } from "../../core/model/agent.ts";
import { widened } from "../../core/sandbox/grants.ts";
import type { TaskDefinition } from "../../core/task/definition.ts";
import { withCommandsIn } from "../../core/task/folder.ts";
import type { Terminal } from "../display/terminal.ts";
import type { WorkspaceLocation } from "../tasks/location.ts";
import type { ProjectFile } from "../tasks/project-file.ts";
import { repeatable } from "./arguments.ts";
import { isAttended, question } from "./ask.ts";
import { grantsFrom, withGrantFlags } from "./grant-flags.ts";
import type { Invocation } from "./invocation.ts";

const SWITCHED_OFF =
  "Your agent keeps its login and its model. Its own tools, hooks, MCP servers, plugins and other settings are switched off.";

/** What the gate goes by, with an agent or without. */
export function withGateFlags<Args extends unknown[], Flags extends OptionValues>(command: Command<Args, Flags>) {
  return command
    .option(
      "--check <command>",
      "a command that must pass at the end (repeatable; default: the project's tests)",
      repeatable,
    )
    .option(
      "--protect <glob>",
      "paths that the checks see as at the start, besides tests and settings (repeatable)",
      repeatable,
    )
    .option(
      "--tolerate <test>",
      "a test that need not pass (repeatable), or `failing` for all that fail now",
      repeatable,
    )
    .option("--expect-change", "pass only if some check fails on the old code and passes on the new")
    .option("--setup <command>", "a command to run once, before the first run of the checks (repeatable)", repeatable);
}

export function withTaskFlags<Args extends unknown[]>(command: Command<Args>) {
  return withGateFlags(withGrantFlags(command))
    .option("--task <file>", "a task file (YAML, JSON, tasks.ts or tasks.ts#name), or a registered task's name")
    .option("--workspace <dir>", "the project's folder (default: the repository that you are in)")
    .option("--model <model>", "anthropic:NAME, openai:NAME, chat:NAME or script:FILE")
    .addOption(
      new Option("--agent <name>", "use your own agent and its login; --model then names one of its models").choices(
        CLI_AGENTS,
      ),
    )
    .option("--read-only", "let nothing in the workspace be written")
    .option("--approve <rule>", "hold for approval: a tool's name, plan, irreversible or diff (repeatable)", repeatable)
    .option("--input <json>", "the task's input");
}

type TaskFlags = ReturnType<ReturnType<typeof withTaskFlags>["opts"]> & { prompt?: string; git?: string };

/** The prompt and the model take the place of the file's. Lists are added to its own. */
export async function taskFrom(
  invocation: Invocation,
  flags: TaskFlags,
  defaults: { prompt?: string } = {},
): Promise<TaskDefinition> {
  const { prompt, agent } = flags;
  const model = agent ? agentModel(agent, flags.model) : flags.model;
  const overrides = { ...(prompt !== undefined && { prompt }), ...(model !== undefined && { model }) };
  const own =
    flags.task === undefined
      ? { prompt: prompt ?? defaults.prompt ?? "", model }
      : await namedTask(invocation, flags.task, overrides, defaults);
  if (agent) invocation.terminal.notice(["dim", SWITCHED_OFF]);
  // The folder that the user happens to be in says nothing of a remote repository.
  const location =
    flags.git === undefined ? await (await import("../tasks/location.ts")).locateWorkspace(flags.workspace) : undefined;
  const project =
    location && (await projectDefaults(invocation, { location, workspace: flags.workspace, prompt: own.prompt }));
  // The SDK fills in the project's defaults. Flags add to these, so they are needed now.
  const { setup, tolerate, grants: { write: _, ...granted } = {} } = project ?? {};
  const task = { setup, tolerate, ...own, grants: { ...granted, ...own.grants } };
  const plus = <Item>(own: Item[] | undefined, more: Item[] | undefined) => (more ? [...(own ?? []), ...more] : own);
  const grants = widened(task.grants, await grantsFrom(invocation.terminal, flags, location?.workspacePath ?? "."));
  const write = flags.readOnly ? [] : task.grants?.write;
  return {
    ...task,
    // They were written for the file's own model.
    ...(agent && { modelOptions: task.modelOptions?.prices && { prices: task.modelOptions.prices } }),
    checks:
      plus(task.checks, flags.check) ??
      (write?.length === 0 || location === undefined || project?.checks
        ? undefined
        : await defaultChecks(invocation, location)),
    protect: plus(task.protect, flags.protect),
    approve: plus(task.approve, flags.approve),
    setup: plus(task.setup, flags.setup),
    tolerate: tolerated(task.tolerate, flags.tolerate),
    expectChange: flags.expectChange ?? task.expectChange,
    grants: { ...grants, write },
  };
}

/** A task has either names or `failing`, so flags of the other kind take the place of the file's. */
export function tolerated(own: TaskDefinition["tolerate"], names: string[] | undefined): TaskDefinition["tolerate"] {
  if (names === undefined) return own;
  if (!names.includes("failing")) return [...(Array.isArray(own) ? own : []), ...names];
  if (names.every((name) => name === "failing")) return "failing";
  throw new UsageError("--tolerate takes either `failing` or the names of tests, and not both.");
}

export function requireTask({ prompt, task }: Pick<TaskFlags, "prompt" | "task">): void {
  if (prompt === undefined && task === undefined) {
    throw new UsageError('Say what to do: drover run "fix the date parser" --check "npm test"');
  }
}

/** A bare word that is no file is a registered task. */
export async function namedTask(
  { drover }: Invocation,
  name: string,
  overrides: { prompt?: string; model?: string } = {},
  defaults: { prompt?: string } = {},
): Promise<TaskDefinition> {
  if (!/[./]/.test(name) && !existsSync(name)) return { ...(await drover.task(name)), ...overrides };
  return (await import("../tasks/load.ts")).loadTask(name, overrides, defaults);
}

async function defaultChecks({ terminal }: Invocation, location: WorkspaceLocation): Promise<Check[] | undefined> {
  const check = (await import("../tasks/test-command.ts")).findTestCheck(location, process.env);
  if (check === undefined) return undefined;
  terminal.notice([
    "dim",
    `Checking with the project's tests: ${describeCheck(check)}  (--check names another; \`checks: []\` in a task means none)`,
  ]);
  return [check];
}

/** What a run at this place will take from `drover.yaml`. The user is told. */
async function projectDefaults(
  invocation: Invocation,
  { location, ...request }: { location: WorkspaceLocation; workspace?: string; prompt: string },
): Promise<Defaults | undefined> {
  const file = await trustedFile(invocation, request);
  const { terminal } = invocation;
  if (file === undefined) {
    const misnamed = join(location.workspacePath, "drover.yml");
    if (existsSync(misnamed))
      terminal.notice(["dim", `Defaults are read from ${DEFAULTS_FILE}, and not from ${misnamed}.`]);
    return undefined;
  }
  terminal.notice(["dim", `Defaults from ${file.path}: ${Object.keys(file.defaults).join(", ") || "none"}`]);
  return withCommandsIn(file.defaults, ".", location.folder);
}

/** The project's `drover.yaml`. An attached terminal is asked to approve it, if it needs that. */
export async function trustedFile(
  { drover, terminal }: Invocation,
  request: { workspace?: string; prompt?: string },
): Promise<ProjectFile | undefined> {
  const file = await drover.projectFile(request);
  if (file === undefined || Object.keys(file.unapproved).length === 0) return file;
  const isYes = await askToApprove(terminal, file);
  if (!isAttended()) (await import("../tasks/project-file.ts")).requireTrusted(file);
  if (!isYes) throw new RefusedError(`Nothing was run. To go on without those fields, take them out of ${file.path}.`);
  await drover.trust(file);
  return { ...file, unapproved: {} };
}

/** Shows what needs approval. With nobody at the terminal, the answer is no. */
export async function askToApprove(terminal: Terminal, file: ProjectFile, name = file.path): Promise<boolean> {
  terminal.notice(["yellow", `${name} asks for what only you can allow:`]);
  for (const line of showUnapproved(file)) terminal.notice(line);
  if (!isAttended()) return false;
  return (await question("Approve this file, until it changes? Type y or n: ", new AbortController().signal)).isYes;
}

/** Whole, since a cut could hide what matters. */
export function showUnapproved({ unapproved }: ProjectFile): string[] {
  return Object.entries(unapproved).map(([name, value]) => `  ${name}: ${JSON.stringify(value)}`);
}
