import { z } from "zod";
import type { Hash } from "../../core/json.ts";
import { Message } from "../../core/model/message.ts";
import type { Link } from "../../core/temporal/protocol.ts";
import type { Store } from "../store.ts";

const LinkRow = z.object({ hash: z.string(), previous: z.string().nullable(), item: z.string() });

/** A chain up to and including the link `last`, oldest first. `count` keeps only that many from its end. */
export async function readLinks<Item>(
  store: Store,
  schema: z.ZodType<Item>,
  { last, count = 2 ** 31 - 1 }: { last: Hash | null; count?: number },
): Promise<Link<Item>[]> {
  const links = await store.database.rows(
    LinkRow,
    `with recursive chain as (
       select *, 1 as depth from drover.links where hash = $1
       union all
       select link.*, depth + 1
       from chain, lateral (select * from drover.links where hash = chain.previous offset 0) as link where depth < $2
     ) select hash, previous, item from chain order by depth desc`,
    [last, count],
  );
  const read = await store.blobs.readManyJson(links.map(({ item }) => item));
  return links.map((link) => ({ ...link, item: read(link.item, schema) }));
}

export async function readTranscript(store: Store, last: Hash | null): Promise<Message[]> {
  return (await readLinks(store, Message, { last })).map(({ item }) => item);
}
