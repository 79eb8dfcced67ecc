import { resolve } from "node:path";
import { UsageError } from "../../core/errors.ts";
import { headerVariables } from "../../core/headers.ts";
import { MODEL_VARIABLES, modelAccess, modelKeys, modelVariables, proxyIn } from "../../core/model/access.ts";
import { agentOf, MCP_CLIENT } from "../../core/model/agent.ts";
import { DEFAULT_MODELS, type ModelOptions, parseModel, requireStorable } from "../../core/model/model.ts";
import type { Budget } from "../../core/run/budget.ts";
import { type ModelChoice, NO_MODEL } from "../../core/run/run.ts";
import { secretVariables, type Task } from "../../core/task/task.ts";
import type { BlobBatch } from "../../store/blobs/blobs.ts";
import { requirePackage } from "../../store/model-packages.ts";
import { requirePrice } from "../../store/prices.ts";
import type { Variables } from "../../store/settings/credentials.ts";
import { readSettings } from "../../store/settings/settings.ts";
import type { ClientContext } from "../context.ts";
import { loadScript } from "./data-file.ts";

/** The model that the user's variables choose, if they choose one. */
export function modelFromEnv(env: Variables): string | undefined {
  return env.DROVER_MODEL || Object.entries(DEFAULT_MODELS).find(([key]) => env[key]?.trim())?.[1];
}

export function defaultModel(env: Variables, task?: Task): string {
  const model = modelFromEnv(env);
  if (model) return model;
  // Code that calls no model needs no key. Code that does is paused until it has one.
  if (task?.program?.hasRun) return DEFAULT_MODELS.ANTHROPIC_API_KEY;
  throw new UsageError(
    readSettings(env).hasExternalWorkers
      ? "There is no model to run. Name one that the workers have a key for, with --model or DROVER_MODEL."
      : "There is no model to run. Set ANTHROPIC_API_KEY or OPENAI_API_KEY, or name a local server's model with " +
          "--model chat:NAME and OPENAI_BASE_URL. `drover demo` needs no key.",
  );
}

/** A script is stored with the run, so the file may change or go afterwards. */
export async function chooseModel(
  batch: BlobBatch,
  model: string,
  modelOptions: ModelOptions = {},
): Promise<ModelChoice> {
  const { provider, name } = parseModel(model);
  const option = agentOf(model) && Object.keys(modelOptions).find((key) => key !== "prices");
  if (option)
    throw new UsageError(`${model} makes its own requests, so modelOptions.${option} has no effect. Remove it.`);
  requireStorable(modelOptions);
  if (provider !== "script") return { model, modelOptions, script: undefined };
  return { model: `script:${resolve(name)}`, modelOptions, script: await batch.putJson(await loadScript(name)) };
}

/** Code that names no model may call none, so there the worker checks each call. */
export async function requirePriceUnder(
  limits: Pick<Budget, "cost">[],
  { model, modelOptions: options, task, keys = {} }: ModelChoice & { task: Task; keys: Variables | undefined },
): Promise<void> {
  if (model === NO_MODEL) return;
  const { provider } = parseModel(model);
  if (limits.every(({ cost }) => cost === undefined) || provider === "script") return;
  // An MCP client's turns are not Drover's to count. The limit is for the forks that have a model.
  if (model === MCP_CLIENT) return;
  if (task.program?.hasRun && task.model === undefined) return;
  const baseUrl = provider === "agent" ? undefined : (options.baseUrl ?? keys[MODEL_VARIABLES[provider].baseUrl]);
  await requirePrice({ model, options, baseUrl });
}

/**
 * The variables that a run needs: its model's, and those that its task names. They are the caller's or, if those will
 * not do, the ones that run `from` still has. Undefined if it needs none. Throws if neither will do.
 */
export async function keysFor(
  context: ClientContext,
  needs: ModelChoice & { task: Task },
  from?: string,
): Promise<Variables | undefined> {
  const keys = await namedKeys(context, needs, from);
  const agent = agentOf(needs.model);
  if (agent === undefined || agent.name === "mcp" || context.settings.hasExternalWorkers) return keys;
  const { AGENT_PROGRAMS, requireAgent } = await import("../../store/agents/check.ts");
  const { loginIn } = await import("../../store/agents/setup.ts");
  const { env } = await requireAgent(agent.name, context.env).catch(async (error: unknown) => {
    const kept = from === undefined ? undefined : await context.credentials.load(from);
    if (kept?.PATH === undefined) throw error;
    return requireAgent(agent.name, kept);
  });
  const named = [...(needs.task.grants?.env ?? []), ...secretVariables(needs.task)];
  const shared = named.find((name) => Object.hasOwn(loginIn(env), name));
  if (shared)
    throw new UsageError(
      `${shared} is part of ${AGENT_PROGRAMS[agent.name].title}'s login, which a task cannot have. Give the task a key of its own, under another name.`,
    );
  return { ...keys, ...env };
}

async function namedKeys(
  context: ClientContext,
  needs: ModelChoice & { task: Task },
  from?: string,
): Promise<Variables | undefined> {
  const { task } = needs;
  const provider = needs.model === NO_MODEL ? undefined : parseModel(needs.model).provider;
  const [granted, secret] = [
    task.grants?.env ?? [],
    [...secretVariables(task), ...headerVariables(needs.modelOptions.headers)],
  ];
  const both = granted.find((name) => secret.includes(name));
  if (both)
    throw new UsageError(
      `${both} ${task.secrets?.includes(both) ? "is among the task's secrets" : "holds the credentials of a database, an MCP server or the model"}, which the agent must not see. Take it out of grants.env.`,
    );
  // Nothing carries a key to another machine. Workers there have their own.
  if (context.settings.hasExternalWorkers) return undefined;
  if (provider) requirePackage(provider);
  // Code may call any model, or none.
  const ofModels = modelVariables(provider, { withOthers: task.program?.hasRun });
  const names = [...ofModels, ...granted, ...secret];
  if (names.length === 0) return undefined;
  const usable = (env: Variables) => {
    if (provider && !task.program?.hasRun) modelAccess(needs.model, needs.modelOptions, env);
    const missing = [...granted, ...secret].find((name) => env[name] === undefined);
    if (missing)
      throw new UsageError(
        `The task needs the variable ${missing}, which is not set. Export it, or take it out of the task.`,
      );
    return { ...proxyIn(env), ...Object.fromEntries(names.map((name) => [name, env[name]])) };
  };
  try {
    const keys = usable(context.env);
    const kept = from === undefined ? undefined : await context.credentials.load(from);
    if (kept === undefined) return keys;
    const ofModelsIn = (env: Variables) => Object.fromEntries(ofModels.map((name) => [name, env[name]]));
    const hasModelKeys = Object.keys(modelKeys(ofModelsIn(keys))).length > 0;
    return { ...(!hasModelKeys && kept), ...definedOnly(keys), ...modelKeys(ofModelsIn(keys), ofModelsIn(kept)) };
  } catch (error) {
    const kept = from === undefined ? undefined : await context.credentials.load(from);
    if (kept === undefined) throw error;
    // A variable that is being granted now can only be the caller's.
    return usable({ ...Object.fromEntries(granted.map((name) => [name, context.env[name]])), ...kept });
  }
}

function definedOnly(variables: Variables): Variables {
  return Object.fromEntries(Object.entries(variables).filter(([, value]) => value !== undefined));
}

export async function saveKeys(context: ClientContext, runIds: string[], keys: Variables | undefined): Promise<void> {
  if (keys) await Promise.all(runIds.map((id) => context.credentials.save(id, keys)));
}
