import type { Hash } from "../../core/json.ts";
import type { BlobBatch } from "../blobs/blobs.ts";
import { isSameEntry, subtreeOf, type Trees } from "../blobs/trees.ts";

/** Python compares a source's time in whole seconds. */
const TICK_MICROS = 1_000_000;

interface Replay {
  onto: Hash;
  from: Hash;
  to: Hash;
  /** No build of `onto` is newer than this. */
  builtAtMs: number;
}

/** Makes the change from one tree to another in a third. All that it touches looks newly written, so tools rebuild it. */
export async function replayChange(trees: Trees, batch: BlobBatch, replay: Replay): Promise<Hash> {
  const entries = new Map((await trees.list(replay.onto)).map((entry) => [entry.name, entry]));
  for (const { path: name, before, after } of await trees.compare(replay.from, replay.to)) {
    if (isSameEntry({ before, after })) continue;
    const own = entries.get(name);
    const isSameSecond = own?.type === "file" && Math.abs(own.mtimeMicros - replay.builtAtMs * 1000) < TICK_MICROS;
    const mtimeMicros = Math.max(replay.builtAtMs * 1000, isSameSecond ? own.mtimeMicros + TICK_MICROS : 0);
    if (after === undefined) entries.delete(name);
    else if (after.type !== "directory") entries.set(name, { ...after, mtimeMicros });
    else {
      const inner = { ...replay, onto: subtreeOf(own), from: subtreeOf(before), to: after.hash };
      entries.set(name, { ...after, mtimeMicros, hash: await replayChange(trees, batch, inner) });
    }
  }
  return trees.write(batch, [...entries.values()]);
}
