import { join } from "node:path";
import type { Site } from "../../../core/run/run.ts";
import { CANONICAL_HOME } from "../../../core/sandbox/environment.ts";

export type PathPair = [canonical: string, local: string];

/** `/app` is a path in `cd /app`, `-I/app` and `file:///app`, but not in `./app`, `host/app` or `"$dir"/app`. */
const START = String.raw`(?:(?<![\w.~/)}\]*\u0080-\uffff-])(?<![\w})]["'])|(?<=file://|:-|\s-[A-Za-z]))`;
const END = String.raw`(?![\w\u0080-\uffff-]|\.\w)`;

export function snapshotRoots({ workspacePath, gitPath }: Site, root: string): PathPair[] {
  const git: PathPair[] = gitPath === undefined ? [] : [[gitPath, join(root, "git")]];
  return [[workspacePath, join(root, "workspace")], [CANONICAL_HOME, join(root, "home")], ...git];
}

/** Replaces canonical paths, where they stand as whole paths or begin one. */
export function toLocal(pairs: PathPair[]): (text: string) => string {
  return replacer(new Map(pairs), (paths) => `(?=/)${START}(?:${paths})${END}`);
}

/** Replaces local paths. They are too odd to be anything else, so they count wherever they stand. */
export function toCanonical(pairs: PathPair[]): (text: string) => string {
  return replacer(new Map(pairs.map(([canonical, local]) => [local, canonical])), (paths) => paths);
}

function replacer(replacements: Map<string, string>, pattern: (paths: string) => string): (text: string) => string {
  const longestFirst = [...replacements.keys()].sort((a, b) => b.length - a.length);
  const paths = new RegExp(pattern(longestFirst.map((path) => path.replace(/[^\w/]/g, escape)).join("|")), "g");
  return (text) => text.replace(paths, (path) => replacements.get(path) ?? path);
}

function escape(character: string): string {
  return `\\u${character.charCodeAt(0).toString(16).padStart(4, "0")}`;
}
