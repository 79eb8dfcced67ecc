import { UsageError } from "../../core/errors.ts";
import {
  MODEL_VARIABLES,
  type ModelAccess,
  modelAccess,
  type ModelOptions,
  parseModel,
} from "../../core/model/model.ts";
import type { Variables } from "../../store/settings/credentials.ts";

// For a run that brings no variables of its own, as none does whose client is on another machine.

/** The worker's own key, which goes to the worker's own server and never to one that a task names. */
export function workersModelAccess(model: string, options: ModelOptions, env: Variables): ModelAccess {
  const { provider } = parseModel(model);
  if (provider === "script" || provider === "agent") return {};
  const { apiKey, baseUrl } = MODEL_VARIABLES[provider];
  const isElsewhere = options.baseUrl !== undefined && options.baseUrl !== env[baseUrl]?.trim();
  if (isElsewhere && provider !== "chat") {
    throw new UsageError(
      `A worker sends its ${apiKey} to no server but its own ${baseUrl}. Set that on the workers, or take modelOptions.baseUrl out of the task.`,
    );
  }
  try {
    return modelAccess(model, options, isElsewhere ? {} : env);
  } catch (cause) {
    if (!(cause instanceof UsageError)) throw cause;
    throw new UsageError(`${cause.message} ${WHERE}.`, { cause });
  }
}

export function missingVariable(name: string): UsageError {
  return new UsageError(
    `The task needs the variable ${name}. Set it. ${WHERE}, and name it in their DROVER_SHARED_VARIABLES.`,
  );
}

const WHERE = "On a local stack, do so in the shell that resumes the run. With outside workers, do so on the workers";
