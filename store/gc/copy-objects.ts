import { randomUUID } from "node:crypto";
import { rm } from "node:fs/promises";
import { join } from "node:path";
import { buffer } from "node:stream/consumers";
import { RefusedError } from "../../core/errors.ts";
import { writeHashing } from "../blobs/blobs.ts";
import { parseObjectName } from "../blobs/hash.ts";
import { namesIn } from "../blobs/inventory.ts";
import type { Objects } from "../objects/objects.ts";
import { pagesOf } from "./marks.ts";

const COPIES_AT_ONCE = 8;

interface Route {
  from: Objects;
  to: Objects;
  /** A local directory, on the disk of `to` if that is one. */
  staging: string;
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
