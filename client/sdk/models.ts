import { resolve } from "node:path";
import { UsageError } from "../../core/errors.ts";
import { DEFAULT_MODELS, MODEL_VARIABLES, modelAccess, type ModelOptions, parseModel } from "../../core/model.ts";
import type { RunSpec } from "../../core/run.ts";
import type { BlobBatch } from "../../store/blobs.ts";
import type { Variables } from "../../store/credentials.ts";
import type { Context } from "./context.ts";
import { loadScript } from "./task-file.ts";

export type ModelChoice = Pick<RunSpec, "model" | "modelOptions" | "script">;

export function defaultModel(env: Variables): string {
  const model = env.DROVER_MODEL || Object.entries(DEFAULT_MODELS).find(([key]) => env[key]?.trim())?.[1];
  if (model) return model;
  throw new UsageError(
    "There is no model to run. Set ANTHROPIC_API_KEY or OPENAI_API_KEY, or name a local server's model with " +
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
  if (provider !== "script") return { model, modelOptions, script: undefined };
  return { model: `script:${resolve(name)}`, modelOptions, script: await batch.putJson(await loadScript(name)) };
}

/**
 * The variables that a run's model needs: the caller's, or if those will not do, the ones that run `from` still has.
 * Undefined if the model needs none. Throws if neither will do.
 */
export async function keysFor(context: Context, choice: ModelChoice, from?: string): Promise<Variables | undefined> {
  const { provider } = parseModel(choice.model);
  if (provider === "script") return undefined;
  const usable = (env: Variables) => {
    modelAccess(choice.model, choice.modelOptions, env);
    return Object.fromEntries(Object.values(MODEL_VARIABLES[provider]).map((name) => [name, env[name]]));
  };
  try {
    return usable(context.env);
  } catch (error) {
    const kept = from === undefined ? undefined : await context.credentials.load(from);
    if (kept === undefined) throw error;
    return usable(kept);
  }
}

export async function saveKeys(context: Context, runIds: string[], keys: Variables | undefined): Promise<void> {
  if (keys) await Promise.all(runIds.map((id) => context.credentials.save(id, keys)));
}
