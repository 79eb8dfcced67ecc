import { existsSync } from "node:fs";
import { type Command, Option } from "@commander-js/extra-typings";
import { agentModel, CLI_AGENTS } from "../../core/agent.ts";
import { type Check, describeCheck } from "../../core/check.ts";
import type { TaskDefinition } from "../../core/definition.ts";
import { UsageError } from "../../core/errors.ts";
import type { Place } from "../sdk/place.ts";
import { repeatable } from "./arguments.ts";
import type { Invocation } from "./invocation.ts";

const SWITCHED_OFF =
  "Your agent keeps its login and its model. Its own tools, hooks, MCP servers, plugins and other settings are switched off.";

export function withTaskFlags<Args extends unknown[]>(command: Command<Args>) {
  return command
    .option("--task <file>", "a task file (YAML, JSON, tasks.ts or tasks.ts#name), or a registered task's name")
    .option("--workspace <dir>", "the project's folder (default: the repository that you are in)")
    .option("--model <model>", "anthropic:NAME, openai:NAME, chat:NAME or script:FILE")
    .addOption(
      new Option("--agent <name>", "use your own agent and its login; --model then names one of its models").choices(
        CLI_AGENTS,
      ),
    )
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
    .option("--allow-host <host>", "a HOST or HOST:PORT that commands may reach (repeatable)", repeatable)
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
  const task =
    flags.task === undefined
      ? { prompt: prompt ?? defaults.prompt ?? "", model }
      : await namedTask(invocation, flags.task, overrides, defaults);
  if (agent) invocation.terminal.notice(["dim", SWITCHED_OFF]);
  // The folder that the user happens to be in says nothing of a remote repository.
  const place = flags.git === undefined ? await (await import("../sdk/place.ts")).placeOf(flags.workspace) : undefined;
  const plus = <Item>(own: Item[] | undefined, more: Item[] | undefined) => (more ? [...(own ?? []), ...more] : own);
  const network = plus(task.grants?.network, flags.allowHost);
  const write = flags.readOnly ? [] : task.grants?.write;
  return {
    ...task,
    // They were written for the file's own model.
    ...(agent && { modelOptions: task.modelOptions?.prices && { prices: task.modelOptions.prices } }),
    checks:
      plus(task.checks, flags.check) ??
      (write?.length === 0 || place === undefined ? undefined : await defaultChecks(invocation, place)),
    protect: plus(task.protect, flags.protect),
    approve: plus(task.approve, flags.approve),
    grants: { ...task.grants, network, write },
  };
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
  return (await import("../sdk/load-task.ts")).loadTask(name, overrides, defaults);
}

async function defaultChecks({ terminal }: Invocation, place: Place): Promise<Check[] | undefined> {
  const check = (await import("../sdk/test-command.ts")).findTestCheck(place, process.env);
  if (check === undefined) return undefined;
  terminal.notice([
    "dim",
    `Checking with the project's tests: ${describeCheck(check)}  (--check names another; \`checks: []\` in a task means none)`,
  ]);
  return [check];
}
