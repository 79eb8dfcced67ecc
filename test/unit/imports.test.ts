import { readdirSync, readFileSync } from "node:fs";
import { dirname, join } from "node:path";
import { fileURLToPath } from "node:url";

const CHECKOUT = fileURLToPath(new URL("../..", import.meta.url));
const LAYERS = ["core", "store", "workflows", "activities", "client"];
/** Static or dynamic, of values or of types, and re-exports too. */
const RELATIVE_IMPORT = /(?:\bfrom |^import |\bimport\(\s*(?:\/\*.*?\*\/\s*)?)"(\.[^"]+)"/gm;

/** An import is an arrow between the two entries, files or folders, at which its ends' paths part. */
function siblingsOf(importer: string, imported: string) {
  const [from, to] = [importer.split("/"), imported.split("/")];
  const depth = from.findIndex((name, index) => name !== to[index]) + 1;
  return [from.slice(0, depth).join("/"), to.slice(0, depth).join("/")];
}

/** Each loop as its arrows, with the imports that make them. */
function loopsIn(sources: Record<string, string>) {
  const arrows = new Map<string, Map<string, string[]>>();
  for (const [file, text] of Object.entries(sources)) {
    for (const [, specifier] of text.matchAll(RELATIVE_IMPORT)) {
      const imported = join(dirname(file), specifier);
      const [from, to] = siblingsOf(file, imported);
      const targets = arrows.get(from) ?? new Map();
      arrows.set(from, targets.set(to, [...(targets.get(to) ?? []), `${file} imports ${imported}`]));
    }
  }
  const loops: Record<string, string[]>[] = [];
  const done = new Set<string>();
  const visit = (entry: string, path: string[]) => {
    if (path.includes(entry)) {
      const loop = path.slice(path.indexOf(entry));
      const pairs = loop.map((from, index) => [from, loop[index + 1] ?? entry]);
      loops.push(Object.fromEntries(pairs.map(([from, to]) => [`${from} → ${to}`, arrows.get(from).get(to)])));
    } else if (!done.has(entry)) {
      for (const next of arrows.get(entry)?.keys() ?? []) visit(next, [...path, entry]);
      done.add(entry);
    }
  };
  for (const entry of arrows.keys()) visit(entry, []);
  return loops;
}

test("no sibling folders or files import each other, directly or round a longer loop", () => {
  const files = LAYERS.flatMap((layer) =>
    readdirSync(join(CHECKOUT, layer), { recursive: true }).map((path) => join(layer, path)),
  ).filter((path) => /\.tsx?$/.test(path));
  expect(files).toContain("client/cli/main.ts");
  const sources = Object.fromEntries(files.map((file) => [file, readFileSync(join(CHECKOUT, file), "utf8")]));
  expect(loopsIn(sources)).toEqual([]);
});

test("a loop is found through a type, a dynamic import and a loose file, and its imports are named", () => {
  const sources = {
    "top/a/one.ts": 'import type { B } from "../b/deep/two.ts";',
    "top/b/other.ts": 'await import("../loose.ts");',
    "top/loose.ts": 'export { a } from "./a/three.ts";',
  };
  expect(loopsIn(sources)).toEqual([
    {
      "top/a → top/b": ["top/a/one.ts imports top/b/deep/two.ts"],
      "top/b → top/loose.ts": ["top/b/other.ts imports top/loose.ts"],
      "top/loose.ts → top/a": ["top/loose.ts imports top/a/three.ts"],
    },
  ]);
  expect(loopsIn({ ...sources, "top/loose.ts": "" })).toEqual([]);
});
