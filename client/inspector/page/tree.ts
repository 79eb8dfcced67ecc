import type { RunRow } from "../api.ts";

export interface Placed<Item> {
  item: Item;
  depth: number;
  parent?: Placed<Item>;
}

/** Each run with those that came of it beneath: the latest fork point first, so that no two lines of a graph cross. */
export function inTreeOrder<Item>(items: Item[], runOf: (item: Item) => RunRow): Placed<Item>[] {
  const children = new Map<string | undefined, Item[]>(items.map((item) => [runOf(item).id, []]));
  const roots: Item[] = [];
  for (const item of items) (children.get(runOf(item).parent?.run) ?? roots).push(item);
  const point = (item: Item) => runOf(item).parent?.seq ?? 0;
  const place = (item: Item, parent?: Placed<Item>): Placed<Item>[] => {
    const placed = { item, parent, depth: parent ? parent.depth + 1 : 0 };
    const below = (children.get(runOf(item).id) ?? []).toSorted((a, b) => point(b) - point(a));
    return [placed, ...below.flatMap((child) => place(child, placed))];
  };
  return roots.flatMap((root) => place(root));
}
