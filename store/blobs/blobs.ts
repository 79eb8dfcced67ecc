import { createHash } from "node:crypto";
import type { PathLike } from "node:fs";
import { open, rm, writeFile } from "node:fs/promises";
import { buffer } from "node:stream/consumers";
import { z } from "zod";
import type { Hash } from "../../core/json.ts";
import { ErasedError } from "../../core/run/erasure.ts";
import type { Queries } from "../database.ts";
import { BlobStoreError, type Objects } from "../objects/types.ts";
import { BlobBatch, Generation } from "./batch.ts";
import { INLINE_BYTES, objectName } from "./hash.ts";
import { isSealed, keyIdOf, Keys } from "./keys.ts";
import { RecordCache } from "./record-cache.ts";

const BlobRow = z.object({ hash: z.string(), content: z.custom<Buffer | null>(), generation: z.number().nullable() });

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
  ) {
    this.keys = new Keys(objects);
  }

  batch(): BlobBatch {
    return new BlobBatch(this, this.database, this.#records);
  }

  async has(hash: Hash): Promise<boolean> {
    return (await this.database.run("select from drover.blobs where hash = $1", [hash])) > 0;
  }

  async missing(hashes: Hash[]): Promise<Set<Hash>> {
    const sql = "select unnest($1::text[]) as hash except select hash from drover.blobs where hash = any($1::text[])";
    return new Set((await this.database.rows(BlobRow.pick({ hash: true }), sql, [hashes])).map(({ hash }) => hash));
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
    const [row] = await this.database.rows(Generation, "select generation from drover.blobs where hash = $1", [hash]);
    if (row === undefined) throw lost(hash);
    return objectName(hash, row.generation);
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
