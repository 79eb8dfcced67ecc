import { playScript } from "./scripted.ts";
import type { ModelRequest, ModelResult } from "./types.ts";

export type { ModelRequest, ModelResult } from "./types.ts";

/** Asks the model for its next turn, in one attempt. Rejects only when `request.signal` aborts. */
export async function callModel(request: ModelRequest): Promise<ModelResult> {
  request.signal.throwIfAborted();
  return playScript(request);
}
