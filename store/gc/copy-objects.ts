import { randomUUID } from "node:crypto";
import { rm } from "node:fs/promises";
import { join } from "node:path";
import { buffer } from "node:stream/consumers";
import { z } from "zod";
import { RefusedError } from "../../core/errors.ts";
import { writeHashing } from "../blobs/blobs.ts";
import { objectName, parseObjectName } from "../blobs/hash.ts";
import { keyName } from "../blobs/keys.ts";
import type { Database } from "../database.ts";
import type { Objects } from "../objects/objects.ts";
import { pagesOf } from "./marks.ts";

const COPIES_AT_ONCE = 8;

interface Route {
  from: Objects;
  to: Objects;
  /** A local directory, on the disk of `to` if that is one. */
  staging: string;
}

/** An empty file is a key that is only being written. */
export async function namesIn(objects: Objects): Promise<Set<string>> {
  const names = new Set<string>();
  for await (const { name, size } of objects.list()) if (size > 0) names.add(name);
  return names;
}

/** The names of the large blobs that have a row, and of the keys in use. */
export function neededObjects(database: Database): Promise<string[]> {
  return database.transaction(async (queries) => {
    await queries.run("select set_config('drover.backup', 'on', true)");
    const blobs = await queries.rows(
      z.object({ hash: z.string(), generation: z.number() }),
      "select hash, generation from drover.blobs where generation is not null",
    );
    const keys = await queries.column(z.string(), "select key_id from drover.state_scopes where key_id is not null");
    return [...blobs.map(({ hash, generation }) => objectName(hash, generation)), ...keys.map(keyName)];
  });
}

/**
 * Copies the blobs that `to` lacks, and checks each against its hash. A key that either side has erased ends up erased
 * in `to`. Returns the names in `from`.
 */
export async function copyObjects({ from, to, staging }: Route): Promise<Set<string>> {
  const [all, present] = [await namesIn(from), await namesIn(to)];
  const copy = async (name: string) => {
    const hash = parseObjectName(name)?.hash;
    if (hash !== undefined) return present.has(name) ? undefined : copyBlob({ from, to, staging }, { name, hash });
    const key = await buffer(from.read(name));
    if (!present.has(name) || !key.some(Boolean)) await to.overwrite(name, key);
  };
  for (const some of pagesOf([...all], COPIES_AT_ONCE)) await Promise.all(some.map(copy));
  return all;
}

async function copyBlob({ from, to, staging }: Route, { name, hash }: { name: string; hash: string }): Promise<void> {
  const partial = join(staging, `partial-${randomUUID()}`);
  try {
    if ((await writeHashing(partial, from.read(name))).hash !== hash)
      throw new RefusedError(`${from.location}/${name} is damaged: it does not match its hash. Put a good copy there.`);
    await to.adopt(name, partial);
  } finally {
    await rm(partial, { force: true });
  }
}
