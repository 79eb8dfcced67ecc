import type { ModelAccess } from "../../core/model/access.ts";
import type { AssistantMessage, Message, Refused, TokenUsage } from "../../core/model/message.ts";
import type { ModelOptions } from "../../core/model/model.ts";
import type { Script } from "../../core/model/script.ts";

export interface ModelRequest {
  model: string;
  options: ModelOptions;
  access: ModelAccess;
  /** The turns of a `script:` model. */
  script?: Script;
  /** The first is the system message, and every tool call has its result. */
  messages: Message[];
  /** The base64 of their images, by hash. */
  images?: ReadonlyMap<string, string>;
  /** What to leave out, besides what the model's earlier turns say that it refused. */
  refused?: Refused;
  /** Shared by a run and all its forks, so that the provider routes them to the same cache. */
  cacheKey: string;
  signal: AbortSignal;
  /** Called at most once, when the answer begins: from then on, other requests can read this one's cache entry. */
  onResponseStart?: () => void;
  /** How long the server may send nothing before the attempt counts as stalled. Default: ten minutes. */
  stallTimeoutMs?: number;
}

export interface ModelTurn {
  type: "turn";
  message: AssistantMessage;
  usage: TokenUsage;
  /** After `length`, the last call's arguments may be cut short. A `refusal` holds no calls. */
  stop: "end" | "tool_calls" | "length" | "refusal";
}

/** A `reason` gives the cause and the cure on one line of bounded length, and never holds the key. */
export type ModelFailure =
  /** The same request may succeed later. */
  | { type: "retry"; reason: string; afterMs?: number }
  /** It will succeed once the owner has paid, renewed a key or installed a package. */
  | { type: "pause"; reason: string }
  /** The prompt is too long. `windowTokens`, if the server has said what it takes. */
  | { type: "overflow"; reason: string; windowTokens?: number }
  | { type: "fatal"; reason: string };

export type ModelResult = ModelTurn | ModelFailure;
