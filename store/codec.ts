import type { Payload, PayloadCodec } from "@temporalio/common";
import { LRUCache } from "lru-cache";
import { z } from "zod";
import { orUndefined, unless } from "../core/errors.ts";
import { Hash, parseJson } from "../core/json.ts";
import { ERASED_INTENT, ErasedError } from "../core/run/privacy.ts";
import { JournalEntry } from "../core/task/program.ts";
import type { Reference } from "../core/temporal/protocol.ts";
import { guardLoops } from "./guard-loops.ts";
import { readProgram } from "./programs.ts";
import type { Store } from "./store.ts";
import { readLinks } from "./trace/steps.ts";

const Stored = z.looseObject({
  stored: z.object({ kind: z.enum(["json", "program", "journal", "last"]), hash: Hash }),
});
const CONTENT_PREFIX = '{"content":';
const UNREADABLE = { unreadable: true };

/**
 * Keeps content out of Temporal's history. On the way there, a payload's `content` becomes a reference into the
 * store. On the way back, a reference becomes content.
 */
export class StoreCodec implements PayloadCodec {
  /** As a workflow runs them. */
  readonly #programs = new LRUCache<Hash, Buffer>({
    max: 100,
    ignoreFetchAbort: true,
    fetchMethod: async (hash) => {
      const source = await readProgram(this.store, hash);
      // One that cannot be parsed here is left to the watch on the workflow thread.
      return source && (orUndefined(() => Buffer.from(guardLoops(String(source)))) ?? source);
    },
  });

  constructor(private readonly store: Store) {}

  encode(payloads: Payload[]): Promise<Payload[]> {
    return Promise.all(
      payloads.map(async (payload) => {
        const data = bufferOf(payload.data);
        if (data.toString("latin1", 0, CONTENT_PREFIX.length) !== CONTENT_PREFIX) return payload;
        const { content, ...rest } = z.looseObject({ content: z.unknown() }).parse(JSON.parse(data.toString()));
        const batch = this.store.blobs.batch();
        const { keyId } = rest;
        const isErased = typeof keyId === "string" && (await this.store.blobs.keys.isErased(keyId));
        if (typeof keyId === "string" && !isErased) batch.keyId = () => keyId;
        const standIn = (): unknown => JSON.parse(ERASED_INTENT);
        const hash = await batch.putJson(isErased ? standIn() : content, standIn);
        await batch.flush();
        return jsonPayload({ ...rest, stored: { kind: "json", hash } });
      }),
    );
  }

  decode(payloads: Payload[]): Promise<Payload[]> {
    return Promise.all(payloads.map((payload) => this.#decode(payload)));
  }

  /** Anyone at Temporal's port can send any bytes. A throw here would stop the workflow for good, so none is made. */
  async #decode(payload: Payload): Promise<Payload> {
    const encoding = bufferOf(payload.metadata?.encoding).toString();
    if (encoding === "binary/null") return payload;
    const value = encoding === "json/plain" ? parseJson(bufferOf(payload.data).toString()) : undefined;
    if (value === undefined) return jsonPayload(UNREADABLE);
    if (typeof value !== "object" || value === null || !("stored" in value)) return payload;
    const { stored, ...rest } = Stored.safeParse(value).data ?? {};
    if (stored?.kind !== "program")
      return jsonPayload(
        stored ? { ...rest, content: await this.#read(stored).catch(unless(ErasedError)) } : UNREADABLE,
      );
    const source = await this.#programs.fetch(stored.hash);
    return source ? { metadata: { encoding: Buffer.from("binary/plain") }, data: source } : jsonPayload(UNREADABLE);
  }

  async #read({ kind, hash }: Reference["stored"]): Promise<unknown> {
    const { store } = this;
    if (kind === "json")
      return (await store.blobs.has(hash))
        ? parseJson((await store.blobs.keys.open(String(await store.blobs.read(hash)))) ?? "")
        : undefined;
    const links = await readLinks(store, z.unknown(), { last: hash, count: kind === "last" ? 1 : undefined });
    return links.filter(({ item }) => JournalEntry.safeParse(item).success);
  }
}

function bufferOf(bytes: Uint8Array | null | undefined): Buffer {
  return bytes ? Buffer.from(bytes.buffer, bytes.byteOffset, bytes.byteLength) : Buffer.alloc(0);
}

function jsonPayload(value: unknown): Payload {
  return { metadata: { encoding: Buffer.from("json/plain") }, data: Buffer.from(JSON.stringify(value)) };
}
