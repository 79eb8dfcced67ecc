import { createHash, randomUUID } from "node:crypto";
import { constants, createReadStream, type PathLike } from "node:fs";
import { copyFile, mkdir, open, readFile, rename, rm, writeFile } from "node:fs/promises";
import { dirname, join } from "node:path";
import { LRUCache } from "lru-cache";
import { z } from "zod";
import type { Hash } from "../core/json.ts";
import { ErasedError } from "../core/shared-state-privacy.ts";
import type { Queries } from "./database.ts";
import { isSealed, Keys } from "./shared-state/keys.ts";

/** Content up to this size is a row in Postgres: a file for each would cost an fsync for each. */
export const INLINE_BYTES = 128 * 1024;
const FLUSH_BYTES = 8 * 1024 * 1024;
const FLUSH_COUNT = 5000;
const CHUNK_BYTES = 1024 * 1024;

const BlobRow = z.object({ hash: z.string(), content: z.custom<Buffer | null>() });

export function sha256(content: Buffer | string): Hash {
  return createHash("sha256").update(content).digest("hex");
}

export interface JsonReader {
  /** Decrypts a sealed record. After its erasure, gives its stand-in or throws `ErasedError`. */
  <Value>(hash: Hash, schema: z.ZodType<Value>): Value;
  isSealed(hash: Hash): boolean;
}

/** Content-addressed storage for everything that a step names: records, output, files and directory listings. */
export class Blobs {
  /** As they are stored, so a sealed record is still sealed here. */
  readonly #records = new LRUCache<Hash, string>({
    maxSize: 32 * 1024 * 1024,
    sizeCalculation: (text) => text.length + 200,
  });

  readonly keys: Keys;

  constructor(
    private readonly database: Queries,
    readonly directory: string,
  ) {
    this.keys = new Keys(join(directory, "keys"));
  }

  batch(): BlobBatch {
    return new BlobBatch(this, this.database, this.#records);
  }

  /** Where a blob that is larger than `INLINE_BYTES` lies. */
  pathOf(hash: Hash): string {
    return join(this.directory, hash.slice(0, 2), hash.slice(2));
  }

  async has(hash: Hash): Promise<boolean> {
    return (await this.database.run("select from drover.blobs where hash = $1", [hash])) > 0;
  }

  async read(hash: Hash): Promise<Buffer> {
    return (await this.readMany([hash]))(hash);
  }

  /** Fetches in one query, and returns the way to look each one up. */
  async readMany(hashes: Hash[]): Promise<(hash: Hash) => Buffer> {
    const contents = new Map<Hash, Buffer>();
    const sql = "select hash, content from drover.blobs where hash = any($1::text[])";
    for (const { hash, content } of hashes.length === 0 ? [] : await this.database.rows(BlobRow, sql, [hashes])) {
      contents.set(hash, content ?? (await readFile(this.pathOf(hash))));
    }
    return (hash) => {
      const content = contents.get(hash);
      if (content === undefined) throw new Error(`The store has lost blob ${hash}.`);
      return content;
    };
  }

  async readJson<Value>(hash: Hash, schema: z.ZodType<Value>): Promise<Value> {
    return (await this.readManyJson([hash]))(hash, schema);
  }

  async readManyJson(hashes: Hash[]): Promise<JsonReader> {
    const cached = new Map(hashes.map((hash) => [hash, this.#records.get(hash)]));
    const fetched = await this.readMany([...cached.keys()].filter((hash) => cached.get(hash) === undefined));
    const stored = (hash: Hash) => {
      const text = cached.get(hash) ?? fetched(hash).toString();
      this.#records.set(hash, text);
      return text;
    };
    const read = <Value>(hash: Hash, schema: z.ZodType<Value>) => {
      const text = this.keys.open(stored(hash));
      if (text === undefined) throw new ErasedError();
      return schema.parse(JSON.parse(text));
    };
    return Object.assign(read, { isSealed: (hash: Hash) => isSealed(stored(hash)) });
  }

  async *chunks({ hash, size }: { hash: Hash; size: number }): AsyncGenerator<Buffer> {
    if (size <= INLINE_BYTES) yield await this.read(hash);
    else yield* createReadStream(this.pathOf(hash), { highWaterMark: CHUNK_BYTES }) as AsyncIterable<Buffer>;
  }

  /** Writes a new file, and fails rather than replace or follow anything that is already at `path`. */
  async copyTo({ hash, size }: { hash: Hash; size: number }, path: PathLike): Promise<void> {
    if (size <= INLINE_BYTES) await writeFile(path, await this.read(hash), { flag: "wx", mode: 0o600 });
    else await copyFile(this.pathOf(hash), path, constants.COPYFILE_EXCL | constants.COPYFILE_FICLONE);
  }
}

/** Blobs on their way into the store. They are durable once `flush` has committed, and may be before. */
export class BlobBatch {
  /** The key that `putJson` encrypts with, if any. A draft sets it to follow its run's seal. */
  keyId: () => string | undefined = () => undefined;
  #pending = new Map<Hash, { size: number; content?: Buffer }>();
  #pendingBytes = 0;

  constructor(
    private readonly blobs: Blobs,
    private readonly database: Queries,
    private readonly records: LRUCache<Hash, string>,
  ) {}

  async put(content: Buffer): Promise<Hash> {
    if (content.length > INLINE_BYTES) return (await this.#putLarge([content])).hash;
    const hash = sha256(content);
    this.#pending.set(hash, { size: content.length, content });
    this.#pendingBytes += content.length;
    if (this.#pendingBytes > FLUSH_BYTES || this.#pending.size > FLUSH_COUNT) await this.flush();
    return hash;
  }

  /** Keeps key order, which prompt caches depend on. `standIn` is what a sealed record reads as after its erasure. */
  async putJson(value: unknown, standIn?: () => unknown): Promise<Hash> {
    return this.#putRecord(this.#encode(value, standIn));
  }

  /** For what must outlive an erasure, such as a directory listing. */
  putPlainJson(value: unknown): Promise<Hash> {
    return this.#putRecord(JSON.stringify(value));
  }

  /** What `putJson` would return. */
  hashOfJson(value: unknown): Hash {
    return sha256(this.#encode(value));
  }

  /** Streams a file of any size from an open descriptor, and closes it. */
  async putStream(fd: number, signal?: AbortSignal): Promise<{ hash: Hash; size: number }> {
    // An abort can come before the first read, which then reports it.
    const stream = createReadStream("", { fd, highWaterMark: CHUNK_BYTES, signal }).on("error", () => {});
    try {
      return await this.#putLarge(stream);
    } finally {
      stream.destroy();
    }
  }

  async flush(queries: Queries = this.database): Promise<void> {
    // Sorted, so that two transactions that insert the same blobs cannot deadlock.
    const rows = [...this.#pending].sort(([a], [b]) => (a < b ? -1 : 1));
    if (rows.length === 0) return;
    this.#pending = new Map();
    this.#pendingBytes = 0;
    let nextOffset = 1;
    const offsets = rows.map(([, { size, content }]) => (content ? (nextOffset += size) - size : null));
    // One bytea travels in binary. An array of them would travel as hex.
    await queries.run(
      `insert into drover.blobs
       select hash, size, case when start is not null then substring($1::bytea from start for size::integer) end
       from unnest($2::text[], $3::bigint[], $4::integer[]) as blob(hash, size, start)
       on conflict do nothing`,
      [
        Buffer.concat(rows.flatMap(([, { content }]) => content ?? [])),
        rows.map(([hash]) => hash),
        rows.map(([, { size }]) => size),
        offsets,
      ],
    );
  }

  #encode(value: unknown, standIn?: () => unknown): string {
    const [text, keyId] = [JSON.stringify(value), this.keyId()];
    return keyId === undefined ? text : this.blobs.keys.seal(keyId, text, standIn && JSON.stringify(standIn()));
  }

  async #putRecord(text: string): Promise<Hash> {
    const hash = await this.put(Buffer.from(text));
    this.records.set(hash, text);
    return hash;
  }

  async #putLarge(chunks: Iterable<Buffer> | AsyncIterable<Buffer>): Promise<{ hash: Hash; size: number }> {
    const partial = join(this.blobs.directory, `partial-${randomUUID()}`);
    try {
      const { hash, size } = await writeDurably(partial, chunks);
      // A file can shrink between its stat and its read.
      if (size <= INLINE_BYTES) return { hash: await this.put(await readFile(partial)), size };
      const path = this.blobs.pathOf(hash);
      if (await mkdir(dirname(path), { recursive: true, mode: 0o700 })) await syncDirectory(this.blobs.directory);
      await rename(partial, path);
      await syncDirectory(dirname(path));
      this.#pending.set(hash, { size });
      return { hash, size };
    } finally {
      await rm(partial, { force: true });
    }
  }
}

async function writeDurably(
  path: string,
  chunks: Iterable<Buffer> | AsyncIterable<Buffer>,
): Promise<{ hash: Hash; size: number }> {
  await using file = await open(path, "wx", 0o600);
  const digest = createHash("sha256");
  let size = 0;
  for await (const chunk of chunks) {
    digest.update(chunk);
    size += chunk.length;
    await file.writeFile(chunk);
  }
  await file.sync();
  return { hash: digest.digest("hex"), size };
}

async function syncDirectory(path: string): Promise<void> {
  await using directory = await open(path);
  await directory.sync();
}
