import { parseModel } from "../../core/model/model.ts";
import { playScript } from "./scripted.ts";
import type { ModelRequest, ModelResult } from "./types.ts";

export type { ModelRequest, ModelResult, ModelTurn } from "./types.ts";

/** Asks the model for its next turn, in one attempt. Rejects only when `request.signal` aborts. */
export async function callModel(request: ModelRequest): Promise<ModelResult> {
  request.signal.throwIfAborted();
  const { provider } = parseModel(request.model);
  if (provider === "script") return playScript(request);
  if (provider === "agent")
    return {
      type: "fatal",
      reason: `${request.model} works on tasks, and takes no single question. Name a model for that, such as anthropic:NAME.`,
    };
  // Loaded on first use, like each provider's package, to keep a worker's start short.
  const { callRemote } = await import("./remote.ts");
  return callRemote(provider, request);
}
