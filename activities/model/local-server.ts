import ipaddr from "ipaddr.js";
import { z } from "zod";
import type { ModelAccess } from "../../core/model/access.ts";
import type { Message } from "../../core/model/message.ts";
import { parseModel } from "../../core/model/model.ts";
import { withoutBrackets } from "../../core/sandbox/hosts.ts";
import type { ModelRequest } from "./request.ts";

const ASK_TIMEOUT_MS = 3000;
/** No server's window is smaller, so a lower count means something else, such as the tokens that were not cached. */
const SMALLEST_WINDOW_TOKENS = 1000;

/** A Chat Completions server on this machine or a private network. Its window is whatever it was started with. */
export function isLocal(model: string, { baseUrl }: ModelAccess): boolean {
  if (parseModel(model).provider !== "chat" || baseUrl === undefined) return false;
  const host = withoutBrackets(new URL(baseUrl).hostname);
  if (ipaddr.isValid(host)) return ipaddr.process(host).range() !== "unicast";
  return /^[^.]+$|\.(local|localhost|internal|lan|svc)$/.test(host);
}

const Size = z.int().positive();
const Entry = z.looseObject({ id: z.string().optional(), name: z.string().optional() });
const Listing = z.object({ data: z.array(Entry).optional(), models: z.array(Entry).optional() });
const Props = z.object({ default_generation_settings: z.object({ n_ctx: Size }) });

/** Where each server tells the window that it has loaded a model with. That is often far less than the model's own. */
const SOURCES: [path: string, read: (body: unknown, name: string) => unknown][] = [
  // llama.cpp
  ["/props", (body) => Props.safeParse(body).data?.default_generation_settings.n_ctx],
  // Ollama
  ["/api/ps", (body, name) => entryIn(body, name)?.context_length],
  // LM Studio
  ["/api/v0/models", (body, name) => entryIn(body, name)?.loaded_context_length],
  // vLLM and SGLang
  ["/v1/models", (body, name) => entryIn(body, name)?.max_model_len],
];

function entryIn(body: unknown, model: string) {
  const { data, models } = Listing.safeParse(body).data ?? {};
  return (data ?? models)?.find(({ id, name }) => [model, `${model}:latest`].includes(id ?? name ?? ""));
}

/** Ask after a turn, since some servers load a model only for its first request. Undefined if it does not tell. */
export async function askWindow({
  model,
  access,
  signal,
}: Pick<ModelRequest, "model" | "access" | "signal">): Promise<number | undefined> {
  const { createFetch } = await import("./transport.ts");
  const get = createFetch({ access, signal: AbortSignal.any([signal, AbortSignal.timeout(ASK_TIMEOUT_MS)]) });
  const root = access.baseUrl?.replace(/(\/v1)?\/*$/, "");
  const headers = { ...(access.apiKey && { authorization: `Bearer ${access.apiKey}` }), ...access.headers };
  const sizes = await Promise.all(
    SOURCES.map(async ([path, read]) => {
      const body: unknown = await get(`${root}${path}`, { headers })
        .then((response) => response.json())
        .catch(() => undefined);
      return Size.safeParse(read(body, parseModel(model).name)).data;
    }),
  );
  return sizes.find(Boolean);
}

/**
 * If the server has counted fewer tokens than the prompt must have, it has dropped some without a word, as Ollama and
 * LM Studio do. Returns the most that it is seen to take. `before` is its count of the previous turn's prompt.
 */
export function truncatedAt(
  messages: Message[],
  { counted, before = 0, window = 0 }: { counted: number; before?: number; window?: number },
): number | undefined {
  const most = Math.max(counted, before);
  // A server keeps at least half of what fits.
  if (counted < SMALLEST_WINDOW_TOKENS || most < 0.4 * window) return undefined;
  const lastTurn = messages.findLastIndex(({ role }) => role === "assistant");
  const added = messages.slice(lastTurn);
  // After a user's message, a chat template may leave out the reasoning that it has shown until then.
  const hasOnlyGrown = lastTurn >= 0 && added.every(({ role }) => role !== "user");
  const least = Math.max(wordsIn(messages), hasOnlyGrown ? before + wordsIn(added) : 0);
  return counted < 0.95 * least ? most : undefined;
}

/** No common tokenizer makes one token of two words. */
function wordsIn(messages: Message[]): number {
  const texts = messages.flatMap((message) =>
    message.role === "assistant" ? message.parts.map((part) => (part.type === "text" ? part.text : "")) : message.text,
  );
  return texts.join(" ").match(/[\p{L}\p{M}\p{N}_']+/gu)?.length ?? 0;
}
