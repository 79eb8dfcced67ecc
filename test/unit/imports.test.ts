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

const files = LAYERS.flatMap((layer) =>
  readdirSync(join(CHECKOUT, layer), { recursive: true }).map((path) => join(layer, path)),
).filter((path) => /\.tsx?$/.test(path));
const SOURCES = Object.fromEntries(files.map((file) => [file, readFileSync(join(CHECKOUT, file), "utf8")]));

/** Lowest first. The loose files and any other folder are the wiring, on top. */
const FLOORS = [
  ["workspace", "sandbox", "network", "model", "tool-process"],
  ["step"],
  ["tools", "gate", "obstacles", "code", "shared-state", "mcp", "agents"],
  ["effects"],
];

test("no floor of activities/ imports from a higher one", () => {
  const floorOf = (path: string) => {
    const floor = FLOORS.findIndex((folders) => folders.includes(path.split("/")[1]));
    return floor < 0 ? FLOORS.length : floor;
  };
  const imports = Object.entries(SOURCES)
    .flatMap(([file, text]) => [...text.matchAll(RELATIVE_IMPORT)].map(([, to]) => [file, join(dirname(file), to)]))
    .filter((ends) => ends.every((path) => path.startsWith("activities/")));
  expect(imports).toContainEqual(["activities/index.ts", "activities/step/perform.ts"]);
  expect(imports.filter(([from, to]) => floorOf(from) < floorOf(to))).toEqual([]);
});

test("no sibling folders or files import each other, directly or round a longer loop", () => {
  expect(files).toContain("client/cli/main.ts");
  expect(loopsIn(SOURCES)).toEqual([]);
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
