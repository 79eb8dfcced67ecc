import { createHash, randomUUID } from "node:crypto";
import { createReadStream, fstatSync, type PathLike } from "node:fs";
import { open, readFile, rm, writeFile } from "node:fs/promises";
import { join } from "node:path";
import { buffer } from "node:stream/consumers";
import { z } from "zod";
import type { Hash } from "../../core/json.ts";
import { ErasedError } from "../../core/run/privacy.ts";
import type { Queries } from "../database.ts";
import { Disks, type Need } from "../disk.ts";
import { BlobStoreError, CHUNK_BYTES, type Objects } from "../objects/objects.ts";
import { INLINE_BYTES, objectName, sha256 } from "./hash.ts";
import { isSealed, keyIdOf, Keys } from "./keys.ts";
import { type Pin, RecordCache } from "./record-cache.ts";

const BlobRow = z.object({ hash: z.string(), content: z.custom<Buffer | null>(), generation: z.number().nullable() });

const GENERATION_OF = "select generation from drover.blobs where hash = $1";

interface JsonReader {
  /** Decrypts a sealed record. After its erasure, gives its stand-in or throws `ErasedError`. */
  <Value>(hash: Hash, schema: z.ZodType<Value>): Value;
  isSealed(hash: Hash): boolean;
}

/** Content-addressed storage for everything that a step names: records, output, files and directory listings. */
export class Blobs {
  readonly #records = new RecordCache();
  readonly keys: Keys;

  constructor(
    private readonly database: Queries,
    readonly objects: Objects,
    /** On this machine. Large content is written here first, since its name is known only at its end. */
    readonly directory: string,
    readonly disks = new Disks(directory),
  ) {
    this.keys = new Keys(objects);
  }

  batch(): BlobBatch {
    return new BlobBatch(this, this.database, this.#records);
  }

  /** For a record that belongs to no step. */
  async saveJson(value: unknown): Promise<Hash> {
    const batch = this.batch();
    const hash = await batch.putJson(value);
    await batch.flush();
    return hash;
  }

  async has(hash: Hash): Promise<boolean> {
    return (await this.database.run("select from drover.blobs where hash = $1", [hash])) > 0;
  }

  async missing(hashes: Hash[]): Promise<Set<Hash>> {
    const sql = "select unnest($1::text[]) as hash except select hash from drover.blobs where hash = any($1::text[])";
    return new Set(await this.database.column(z.string(), sql, [hashes]));
  }

  async read(hash: Hash): Promise<Buffer> {
    return (await this.readMany([hash]))(hash);
  }

  /** Fetches in one query, and returns the way to look each one up. */
  async readMany(hashes: Hash[]): Promise<(hash: Hash) => Buffer> {
    const contents = new Map<Hash, Buffer>();
    const sql = "select hash, content, generation from drover.blobs where hash = any($1::text[])";
    const rows = hashes.length === 0 ? [] : await this.database.rows(BlobRow, sql, [hashes]);
    for (const { hash, content, generation } of rows) {
      contents.set(hash, content ?? (await buffer(this.#checked(hash, objectName(hash, generation)))));
    }
    return (hash) => {
      const content = contents.get(hash);
      if (content === undefined) throw lost(hash);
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
      cached.set(hash, text);
      this.#records.set(hash, text);
      return text;
    };
    const keyring = await this.keys.ring([...cached.keys()].map((hash) => keyIdOf(stored(hash))));
    const read = <Value>(hash: Hash, schema: z.ZodType<Value>) => {
      const text = keyring.open(stored(hash));
      if (text === undefined) throw new ErasedError();
      return schema.parse(JSON.parse(text));
    };
    return Object.assign(read, { isSealed: (hash: Hash) => isSealed(stored(hash)) });
  }

  async *chunks({ hash, size }: { hash: Hash; size: number }): AsyncGenerator<Buffer> {
    if (size <= INLINE_BYTES) yield await this.read(hash);
    else yield* this.#checked(hash, await this.#nameOf(hash));
  }

  /** Writes a new file, and fails rather than replace or follow anything that is already at `path`. */
  async copyTo({ hash, size }: { hash: Hash; size: number }, path: PathLike): Promise<void> {
    if (size <= INLINE_BYTES) return writeFile(path, await this.read(hash), { flag: "wx", mode: 0o600 });
    const name = await this.#nameOf(hash);
    if (this.objects.cloneTo) return this.objects.cloneTo(name, path);
    await using file = await open(path, "wx", 0o600);
    try {
      await writeFile(file, this.#checked(hash, name));
    } catch (error) {
      await rm(path, { force: true });
      throw error;
    }
  }

  async #nameOf(hash: Hash): Promise<string> {
    const [generation] = await this.database.column(z.number(), GENERATION_OF, [hash]);
    if (generation === undefined) throw lost(hash);
    return objectName(hash, generation);
  }

  /** Throws after the last chunk if the content is not what its hash says. */
  async *#checked(hash: Hash, name: string): AsyncGenerator<Buffer> {
    const digest = createHash("sha256");
    for await (const chunk of this.objects.read(name)) {
      digest.update(chunk);
      yield chunk;
    }
    if (digest.digest("hex") === hash) return;
    throw new BlobStoreError(
      `${this.objects.location}/${name} is damaged: it does not match its hash. Restore it from a backup.`,
    );
  }
}

function lost(hash: Hash): Error {
  return new Error(`The store has lost blob ${hash}.`);
}

const FLUSH_BYTES = 8 * 1024 * 1024;
const FLUSH_COUNT = 5000;

/**
 * Blobs on their way into the store. They are durable once `flush` has committed, and may be before.
 *
 * Until a run names them, they are kept from `gc` by a note in `drover.writes`. A batch that is so old that a
 * collection has disregarded its notes is refused at its next flush, so make it before what it is to name.
 */
export class BlobBatch {
  /** The key that `putJson` encrypts with, if any. A draft sets it to follow its run's seal. */
  keyId: () => string | undefined = () => undefined;
  /** May throw, to refuse what is about to be written. */
  beforeWrite: ((need: Need) => Promise<void>) | undefined;
  #pending = new Map<Hash, { size: number; content?: Buffer; generation?: number }>();
  #pendingBytes = 0;
  /** A step may read a record that it has put, before the flush. */
  readonly #pins: Pin[] = [];
  /** By the wall clock, which unlike the others goes on while the machine sleeps. */
  readonly #beganAtMs = Date.now();

  constructor(
    private readonly blobs: Blobs,
    private readonly database: Queries,
    private readonly records: RecordCache,
  ) {}

  async put(content: Buffer): Promise<Hash> {
    if (content.length > INLINE_BYTES) return (await this.#putLarge([content], content.length)).hash;
    const hash = sha256(content);
    this.#pending.set(hash, { size: content.length, content });
    this.#pendingBytes += content.length;
    if (this.#pendingBytes > FLUSH_BYTES || this.#pending.size > FLUSH_COUNT) {
      // Not at every flush: the step that says that the disk is full must get in.
      this.blobs.disks.require({ rows: this.#pendingBytes });
      await this.flush();
    }
    return hash;
  }

  /** The same, with all that a tree's entry says of its content. */
  async putFile(content: Buffer): Promise<{ hash: Hash; size: number }> {
    return { hash: await this.put(content), size: content.length };
  }

  /** Keeps key order, which prompt caches depend on. `standIn` is what a sealed record reads as after its erasure. */
  async putJson(value: unknown, standIn?: () => unknown): Promise<Hash> {
    return this.#putRecord(await this.#encode(value, standIn));
  }

  /** For what must outlive an erasure, such as a directory listing. */
  putPlainJson(value: unknown): Promise<Hash> {
    return this.#putRecord(JSON.stringify(value));
  }

  /** What `putJson` would return. */
  async hashOfJson(value: unknown): Promise<Hash> {
    return sha256(await this.#encode(value));
  }

  /** Whether the store has a blob that no run may name any more. If so, it keeps it, with all that it leads to. */
  async relyOn(hash: Hash): Promise<boolean> {
    await this.#note(hash);
    return this.blobs.has(hash);
  }

  /** Streams a file of any size from an open descriptor, and closes it. */
  async putStream(fd: number, signal?: AbortSignal): Promise<{ hash: Hash; size: number }> {
    // An abort can come before the first read, which then reports it.
    const stream = createReadStream("", { fd, highWaterMark: CHUNK_BYTES, signal }).on("error", () => {});
    try {
      return await this.#putLarge(stream, fstatSync(fd).size);
    } finally {
      stream.destroy();
    }
  }

  /** `named` is noted too: what the same transaction comes to name, and this batch may not hold. */
  async flush(queries: Queries = this.database, named: Hash[] = []): Promise<void> {
    if (this.beforeWrite) await this.beforeWrite({ rows: this.#pendingBytes });
    // Sorted, so that two transactions that insert the same blobs cannot deadlock.
    const rows = [...this.#pending].sort(([a], [b]) => (a < b ? -1 : 1));
    if (rows.length === 0 && named.length === 0) return;
    this.#pending = new Map();
    this.#pendingBytes = 0;
    const pinCount = this.#pins.length;
    let nextOffset = 1;
    const offsets = rows.map(([, { size, content }]) => (content ? (nextOffset += size) - size : null));
    // One bytea travels in binary. An array of them would travel as hex.
    await queries.run(
      `with noted as (insert into drover.writes (hashes, generation) values ($2::text[] || $7::text[], drover.generation_for($6)))
       insert into drover.blobs (hash, size, generation, content)
       select hash, size, generation,
              case when start is not null then substring($1::bytea from start for size::integer) end
       from unnest($2::text[], $3::bigint[], $4::integer[], $5::integer[]) as blob(hash, size, start, generation)
       on conflict do nothing`,
      [
        Buffer.concat(rows.flatMap(([, { content }]) => content ?? [])),
        rows.map(([hash]) => hash),
        rows.map(([, { size }]) => size),
        offsets,
        rows.map(([, { generation }]) => generation),
        Date.now() - this.#beganAtMs,
        named,
      ],
    );
    this.#pins.splice(0, pinCount);
  }

  /** Ends a batch that is never to be flushed. Its records can be read until then. */
  discard(): void {
    this.#pending = new Map();
    this.#pendingBytes = 0;
    this.#pins.length = 0;
  }

  /** Returns the store's generation. */
  async #note(hash: Hash): Promise<number> {
    const sql =
      "insert into drover.writes (hashes, generation) values ($1, drover.generation_for($2)) returning generation";
    return z.number().parse((await this.database.column(z.number(), sql, [[hash], Date.now() - this.#beganAtMs]))[0]);
  }

  async #encode(value: unknown, standIn?: () => unknown): Promise<string> {
    const [text, keyId] = [JSON.stringify(value), this.keyId()];
    return keyId === undefined ? text : this.blobs.keys.seal(keyId, text, standIn && JSON.stringify(standIn()));
  }

  async #putRecord(text: string): Promise<Hash> {
    const hash = await this.put(Buffer.from(text));
    this.#pins.push(this.records.pin(hash, text));
    return hash;
  }

  async #putLarge(
    chunks: Iterable<Buffer> | AsyncIterable<Buffer>,
    expectedBytes: number,
  ): Promise<{ hash: Hash; size: number }> {
    if (this.beforeWrite) await this.beforeWrite({ files: expectedBytes });
    this.blobs.disks.require({ files: expectedBytes });
    const partial = join(this.blobs.directory, `partial-${randomUUID()}`);
    try {
      const { hash, size } = await writeHashing(partial, chunks);
      // A file can shrink between its stat and its read.
      if (size <= INLINE_BYTES) return { hash: await this.put(await readFile(partial)), size };
      const current = await this.#note(hash);
      const [known] = await this.database.column(z.number(), GENERATION_OF, [hash]);
      const generation = known ?? current;
      const name = objectName(hash, generation);
      if (known === undefined || !(await this.blobs.objects.has(name))) await this.blobs.objects.adopt(name, partial);
      this.#pending.set(hash, { size, generation });
      return { hash, size };
    } finally {
      await rm(partial, { force: true });
    }
  }
}

/** Writes a new file that only its owner can read. */
export async function writeHashing(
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
  return { hash: digest.digest("hex"), size };
}
