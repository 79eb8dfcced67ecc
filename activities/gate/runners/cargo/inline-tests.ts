import { isForTests, isTestFunction, type Item, itemsOf } from "./items.ts";

/** A file, or what is between the braces of a module or an `impl`. */
interface Block {
  text: string;
  start: number;
  end: number;
  items: Item[];
}

const fileOf = (text: string): Block => ({ text, start: 0, end: text.length, items: itemsOf(text) });
const isOnlyTests = (items: Item[] = []) => items.some((item) => item.heading === "#!" && isForTests(item));
const isTest = (item: Item) => isTestFunction(item) || isForTests(item) || isOnlyTests(item.children);

/** `source` with the tests of `other` in place of its own. Those of a module that `source` lacks are left out. */
export function withRustTestsOf(source: string, other: string): string | undefined {
  const [own, theirs] = [fileOf(source), fileOf(other)];
  if (isOnlyTests(own.items) && isOnlyTests(theirs.items)) return source === other ? undefined : other;
  if (isOnlyTests(own.items) || isOnlyTests(theirs.items)) return undefined;
  const merged = merge(own, theirs);
  return merged === source ? undefined : merged;
}

function merge(own: Block, theirs: Block): string {
  const [kept, theirKept] = [keyed(own), keyed(theirs)];
  const areSame = JSON.stringify(testsOf(own)) === JSON.stringify(testsOf(theirs));
  const added = areSame ? new Map<string, string>() : placed(theirs, theirKept, new Set(kept.values()));
  const counterparts = new Map([...theirKept].map(([item, key]) => [key, item]));
  let [text, at] = ["", own.start];
  for (const item of own.items) {
    const key = kept.get(item);
    text += own.text.slice(at, item.start);
    at = item.end;
    if (key === undefined) {
      if (areSame) text += own.text.slice(item.start, item.end);
      continue;
    }
    text += added.get(key) ?? "";
    if (item.body && item.children) {
      const items = counterparts.get(key)?.children ?? [];
      const inner = merge({ ...own, ...item.body, items: item.children }, { ...theirs, items });
      text += own.text.slice(item.start, item.body.start) + inner + own.text.slice(item.body.end, item.end);
    } else text += own.text.slice(item.start, item.end);
  }
  text += own.text.slice(at, own.end);
  if (areSame) return text;
  // A formatter's check may be part of the command, so no blank lines are left where the old tests were.
  const last = added.get(AT_END);
  return `${text.trimEnd()}\n${last === undefined ? "" : `\n${last.trimEnd()}\n`}`;
}

function testsOf({ text, items }: Block): string[] {
  return items.filter(isTest).map(({ start, end }) => text.slice(start, end));
}

/** The items that are no tests, each with a key by which another version of the file has it too. */
function keyed({ items }: Block): Map<Item, string> {
  const counts = new Map<string, number>();
  const keyOf = ({ heading }: Item) => `${heading} ${counts.set(heading, (counts.get(heading) ?? 0) + 1).get(heading)}`;
  return new Map(items.filter((item) => !isTest(item)).map((item) => [item, keyOf(item)]));
}

const AT_END = "";

/** The tests, by the key of the item that they go before. Order matters to macros, which are declared before use. */
function placed({ text, items }: Block, keys: Map<Item, string>, shared: Set<string>): Map<string, string> {
  const tests = new Map<string, string>();
  let next = AT_END;
  for (const item of items.toReversed()) {
    const key = keys.get(item);
    if (key === undefined) tests.set(next, `${text.slice(item.start, item.end)}\n\n${tests.get(next) ?? ""}`);
    else if (shared.has(key) && item.heading !== "#!") next = key;
  }
  return tests;
}
