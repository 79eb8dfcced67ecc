import type { z } from "zod";
import { typeOf } from "./gate/check.ts";
import { agentOf } from "./model/agent.ts";
import { parseModel } from "./model/model.ts";
import { fields } from "./parse.ts";
import { choiceOf } from "./run/run.ts";
import { DEFAULT_LIMITS } from "./task/limits.ts";
import { union } from "./task/merge.ts";
import { Task } from "./task/task.ts";
import { durationMs } from "./units.ts";

export const DEFAULTS_FILE = "drover.yaml";

const { prompt: _, program: __, change: ___, ...shape } = Task.shape;

/** What a project's `drover.yaml` holds. */
export const Defaults = fields(shape);
export type Defaults = z.infer<typeof Defaults>;

/** What the user would get with no file. */
interface Usual {
  /** Absent if they have no key. */
  model?: string;
}

/**
 * A task's own field wins. `grants` and `limits` go key by key, and `protect` and `approve` add up, so that a task which
 * asks for one more safeguard does not lose the project's.
 */
export function withDefaults(task: Task, defaults: Defaults, usual: Usual): Task {
  const byKey = <Value extends object>(base?: Value, own?: Value) =>
    base && own ? { ...base, ...given(own) } : (own ?? base);
  return given({
    ...defaults,
    ...given(task),
    modelOptions: task.modelOptions ?? optionsFor(task.model, defaults, usual),
    // Tests write, so a question that is asked read-only would fail them.
    checks: task.checks ?? (task.grants?.write?.length === 0 ? undefined : defaults.checks),
    protect: union(defaults.protect, task.protect),
    approve: union(defaults.approve, task.approve),
    grants: byKey(defaults.grants, task.grants),
    limits: byKey(defaults.limits, task.limits),
  });
}

/** They were written for one provider, whose server must not get another's key. */
function optionsFor(model: string | undefined, defaults: Defaults, usual: Usual): Task["modelOptions"] {
  const { modelOptions } = defaults;
  if (model === undefined || modelOptions === undefined || model === defaults.model) return modelOptions;
  if (agentOf(model)) return undefined;
  return choiceOf({ model: defaults.model ?? usual.model ?? model, modelOptions }, model).modelOptions;
}

function given<Value extends object>(value: Value): Value {
  return Object.fromEntries(Object.entries(value).filter(([, each]) => each !== undefined)) as Value;
}

type Rules<Fields> = { [Name in keyof Fields]?: (value: NonNullable<Fields[Name]>) => boolean };

const always = () => true;

function hasOnly(value: object, keys: string): boolean {
  return Object.keys(value).every((key) => keys.split(" ").includes(key));
}

/**
 * The fields that need the user's approval, each with its value. Only what is listed here does not: what stays in the
 * sandbox, or narrows a run. So a field that is added later needs approval until someone has thought about it.
 */
export function needingApproval(
  defaults: Defaults,
  usual: Usual & { isInProject: (path: string) => boolean },
): Record<string, unknown> {
  const { grants = {}, limits = {}, ...rest } = defaults;
  const harmless: Rules<typeof rest> = {
    name: always,
    // It has no more say than the project's AGENTS.md.
    system: always,
    setup: always,
    builtinTools: always,
    askOwner: always,
    protect: always,
    unprotect: always,
    tolerate: always,
    expectChange: always,
    approve: always,
    input: always,
    output: always,
    checks: (checks) => checks.every((check) => hasOnly(check, typeOf(check).harmlessFields ?? "")),
    services: (services) => services.every((service) => hasOnly(service, "name command port ready")),
    databases: (sources) => Object.values(sources).every((each) => hasOnly(each, "service user password database")),
    model(model) {
      const { provider, name } = parseModel(model);
      if (provider === "script") return usual.isInProject(name);
      return provider !== "agent" && usual.model !== undefined && provider === parseModel(usual.model).provider;
    },
  };
  const harmlessLimits: Rules<typeof limits> = {
    tokens: always,
    cost: always,
    hold: always,
    steps: (steps) => steps <= DEFAULT_LIMITS.steps,
    attempts: always,
    duration: (duration) => durationMs(duration) <= durationMs(DEFAULT_LIMITS.duration),
  };
  return {
    ...beyond(rest, harmless),
    ...beyond(grants, { write: always }, "grants."),
    ...beyond(limits, harmlessLimits, "limits."),
  };
}

function beyond<Fields extends object>(values: Fields, rules: Rules<Fields>, prefix = ""): Record<string, unknown> {
  const names = (Object.keys(values) as (keyof Fields & string)[]).filter((name) => {
    const value = values[name];
    return value !== undefined && value !== null && !rules[name]?.(value);
  });
  return Object.fromEntries(names.map((name) => [prefix + name, values[name]]));
}
