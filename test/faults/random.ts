import { createHash } from "node:crypto";

export type Random = ReturnType<typeof seeded>;

/** Each `stream` has its own sequence, so the timing of one part of the test cannot change another's choices. */
export function seeded(seed: number, stream: string) {
  let drawn = 0;
  const fraction = () => createHash("sha256").update(`${seed} ${stream} ${drawn++}`).digest().readUInt32BE() / 2 ** 32;
  /** Both ends included. */
  const between = (low: number, high: number) => low + Math.floor(fraction() * (high - low + 1));
  return {
    between,
    pick: <Item>(items: Item[]) => items[between(0, items.length - 1)],
    shuffled: <Item>(items: Item[]) =>
      items
        .map((item) => ({ item, place: fraction() }))
        .sort((a, b) => a.place - b.place)
        .map(({ item }) => item),
  };
}
