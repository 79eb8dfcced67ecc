import { z } from "zod";
import type { Queries } from "../database.ts";
import type { Objects } from "../objects/objects.ts";
import { objectName, parseObjectName } from "./hash.ts";
import { keyName } from "./keys.ts";

/** The blobs and keys that are there. An empty file is a key that is only being written. */
export async function namesIn(objects: Objects): Promise<Set<string>> {
  const names = new Set<string>();
  for await (const { name, size } of objects.list())
    if (size > 0 && (parseObjectName(name) || name.startsWith("keys/"))) names.add(name);
  return names;
}

/** The names of the large blobs that have a row, and of the keys in use. `queries` is a transaction. */
export async function neededObjects(queries: Queries): Promise<string[]> {
  await queries.run("select set_config('drover.backup', 'on', true)");
  const blobs = await queries.rows(
    z.object({ hash: z.string(), generation: z.number() }),
    "select hash, generation from drover.blobs where generation is not null",
  );
  const keys = await queries.column(z.string(), "select key_id from drover.state_scopes where key_id is not null");
  return [...blobs.map(({ hash, generation }) => objectName(hash, generation)), ...keys.map(keyName)];
}
