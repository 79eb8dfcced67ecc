import { constants } from "node:buffer";
import { z } from "zod";
import { type Hash, parseJson } from "../../core/json.ts";
import { TreeNode } from "../../core/tree.ts";
import { keyIdOf } from "../blobs/keys.ts";
import { BlobStoreError, MissingObjectError } from "../objects/objects.ts";
import type { Store } from "../store.ts";

/** What a blob or a link leads to. `files` are a directory's, whose content means nothing to Drover. */
export interface References {
  hash: Hash;
  records: Hash[];
  files: Hash[];
}

const HASH = /[0-9a-f]{64}/g;
const RECORD_START = /^([[{"]|sealed:)/;
const LISTING_START = '[{"type":"';
/** In Temporal's JSON form of a history. */
const PAYLOAD = /"data": ?"([\w+/=]+)"/g;

const BlobRow = z.object({
  hash: z.string(),
  size: z.coerce.number(),
  content: z.custom<Buffer | null>(),
  facts: z.string().nullable(),
});
const LinkRow = z.object({ hash: z.string(), previous: z.string().nullable(), item: z.string() });

/**
 * Whatever looks like a hash counts as a reference, so a new field needs no change here. A false one costs only space.
 */
export function hashesIn(text: string): Hash[] {
  const payloads = [...text.matchAll(PAYLOAD)].map(([, data = ""]) => Buffer.from(data, "base64").toString("latin1"));
  return [text, ...payloads].flatMap((part) => part.match(HASH) ?? []);
}

/** Whether something that cannot be read is an error, or names nothing. */
export interface ReadPolicy {
  /** False where a text that looks sealed may be a user's file. */
  areKeysNeeded: boolean;
  areObjectsNeeded: boolean;
}

/** Leaves out the hashes that name nothing. */
export async function referencesOf(store: Store, hashes: Hash[], policy: ReadPolicy): Promise<References[]> {
  const { database } = store;
  const [blobs, links] = await Promise.all([
    database.rows(
      BlobRow,
      `select hash, size, content, facts from drover.blobs left join drover.outer_repositories on workspace = hash
       where hash = any($1::text[])`,
      [hashes],
    ),
    database.rows(LinkRow, "select * from drover.links where hash = any($1::text[])", [hashes]),
  ]);
  const found = links.map(({ hash, previous, item }): References => {
    return { hash, records: previous === null ? [item] : [previous, item], files: [] };
  });
  for (const blob of blobs) {
    const { records, files } = parse(await opened(store, await recordText(store, blob, policy), policy));
    found.push({ hash: blob.hash, records: blob.facts === null ? records : [...records, blob.facts], files });
  }
  return found;
}

function parse(text: string): Omit<References, "hash"> {
  const entries = text.startsWith(LISTING_START) ? TreeNode.safeParse(parseJson(text)).data : undefined;
  if (entries === undefined) return { records: hashesIn(text), files: [] };
  return {
    records: entries.flatMap((entry) => (entry.type === "directory" ? entry.hash : [])),
    files: entries.flatMap((entry) => (entry.type === "file" ? entry.hash : [])),
  };
}

/** Empty for content that cannot be a record, of which no more than the beginning is read. */
async function recordText({ blobs }: Store, blob: z.infer<typeof BlobRow>, policy: ReadPolicy): Promise<string> {
  const isRecord = (start: Buffer) => RECORD_START.test(start.toString("latin1", 0, 8));
  if (blob.content) return isRecord(blob.content) ? blob.content.toString() : "";
  if (blob.size > constants.MAX_STRING_LENGTH) return "";
  const chunks: Buffer[] = [];
  try {
    for await (const chunk of blobs.chunks(blob)) {
      if (chunks.push(chunk) === 1 && chunk.length >= 8 && !isRecord(chunk)) return "";
    }
  } catch (error) {
    if (policy.areObjectsNeeded || !(error instanceof MissingObjectError)) throw error;
  }
  return Buffer.concat(chunks).toString();
}

/** A sealed record names what its content does, and what its stand-in does. */
async function opened({ blobs }: Store, text: string, { areKeysNeeded }: ReadPolicy): Promise<string> {
  if (keyIdOf(text) === undefined) return text;
  try {
    return `${text} ${(await blobs.keys.open(text)) ?? ""}`;
  } catch (error) {
    const isLookalike =
      error instanceof MissingObjectError || !(error instanceof BlobStoreError || isSystemError(error));
    if (areKeysNeeded || !isLookalike) throw error;
    return text;
  }
}

function isSystemError(error: unknown): boolean {
  return "syscall" in Object(error);
}
