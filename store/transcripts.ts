import { z } from "zod";
import type { Hash } from "../core/json.ts";
import { Message } from "../core/message.ts";
import type { Store } from "./store.ts";

/** The messages up to and including the link `last`, oldest first. */
export async function readTranscript(store: Store, last: Hash | null): Promise<Message[]> {
  const links = await store.database.rows(
    z.object({ message: z.string() }),
    `with recursive chain as (
       select previous, message, 0 as depth from drover.transcripts where hash = $1
       union all
       select link.previous, link.message, depth + 1
       from chain, lateral (select * from drover.transcripts where hash = chain.previous offset 0) as link
     ) select message from chain order by depth desc`,
    [last],
  );
  const read = await store.blobs.readManyJson(links.map(({ message }) => message));
  return links.map(({ message }) => read(message, Message));
}
