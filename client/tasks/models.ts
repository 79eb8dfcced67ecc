import { resolve } from "node:path";
import { UsageError } from "../../core/errors.ts";
import { agentOf, MCP_CLIENT } from "../../core/model/agent.ts";
import { DEFAULT_MODELS, MODEL_VARIABLES, type ModelOptions, parseModel } from "../../core/model/model.ts";
import type { Budget } from "../../core/run/budget.ts";
import type { ModelChoice } from "../../core/run/run.ts";
import type { Task } from "../../core/task/task.ts";
import type { BlobBatch } from "../../store/blobs/blobs.ts";
import { requirePrice } from "../../store/prices.ts";
import type { Variables } from "../../store/settings/credentials.ts";
import { readSettings } from "../../store/settings/settings.ts";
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
  if (provider !== "script") return { model, modelOptions, script: undefined };
  return { model: `script:${resolve(name)}`, modelOptions, script: await batch.putJson(await loadScript(name)) };
}

/** Code that names no model may call none, so there the worker checks each call. */
export async function requirePriceUnder(
  limits: Pick<Budget, "cost">[],
  { model, modelOptions: options, task, keys = {} }: ModelChoice & { task: Task; keys: Variables | undefined },
): Promise<void> {
  const { provider } = parseModel(model);
  if (limits.every(({ cost }) => cost === undefined) || provider === "script") return;
  // An MCP client's turns are not Drover's to count. The limit is for the forks that have a model.
  if (model === MCP_CLIENT) return;
  if (task.program?.hasRun && task.model === undefined) return;
  const baseUrl = provider === "agent" ? undefined : (options.baseUrl ?? keys[MODEL_VARIABLES[provider].baseUrl]);
  await requirePrice({ model, options, baseUrl });
}
