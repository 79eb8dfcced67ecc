import { posix } from "node:path";
import { isDeepStrictEqual } from "node:util";
import { z } from "zod";
import { type Hash, parseJson } from "../../../core/json.ts";
import { foldersUpFrom, fromRoot } from "../../../core/task/folder.ts";
import { sameContent, toBytePath, type TreeChange } from "../../../core/tree.ts";
import { subtreeOf } from "../../../store/blobs/trees.ts";
import { textOf } from "../../../store/diff/lines.ts";
import { CACHE } from "../../../store/ecosystems/caches.ts";
import type { Store } from "../../../store/store.ts";
import { LOCK_FILE, MANIFEST, PACKAGE_FOLDER } from "./paths.ts";

/** What the agent installed. It is not delivered, so it counts only if the owner's own install would bring it too. */
export interface Installs {
  /** A manifest names a package that was installed. What that one depends on came with it. */
  areDeclared: boolean;
  manifestsChanged: boolean;
  /** A Python package gave way to another version. Its folder does not say which package it is. */
  replacedPython: boolean;
}

export async function installsOf(store: Store, baseline: Hash, tree: Hash, folder: string): Promise<Installs> {
  const isPackage = (path: string) =>
    PACKAGE_FOLDER.test(posix.basename(posix.dirname(path.replace(/\/@[^/]*\//, "/"))));
  const enter = ({ path }: TreeChange) => {
    const name = posix.basename(path);
    return name !== ".git" && !CACHE.test(name) && (!isPackage(path) || name.startsWith("@"));
  };
  const installed: TreeChange[] = [];
  const manifests: TreeChange[] = [];
  for await (const change of store.trees.diff(baseline, tree, enter)) {
    const name = posix.basename(change.path);
    if (isPackage(change.path)) installed.push(change);
    else if (!change.path.startsWith("workspace/") || sameContent(change.before, change.after)) continue;
    else if (MANIFEST.test(name) || LOCK_FILE.test(name)) manifests.push(change);
  }

  const list = async (path: string) =>
    store.trees.list(await store.trees.subtree(tree, toBytePath(fromRoot("workspace", path))));
  const atRoot = (await Promise.all(foldersUpFrom(folder).map(list))).flat();
  const entries = [...atRoot, ...manifests.flatMap(({ after }) => after ?? [])].filter(({ name }) =>
    MANIFEST.test(name),
  );
  const texts = await Promise.all(entries.map((entry) => textOf(store, entry)));
  const declared = new Set(normalized(texts.join("\n")).match(/[\w-]+/g));
  const nameOf = ({ path }: TreeChange) =>
    normalized(posix.basename(path).replace(/-\d.*\.(dist|egg)-info$|\.py$/, ""));
  // Go and Cargo keep packages in the home, and check them against the lock file themselves.
  const fetches = atRoot.some(({ name }) => /^(go\.sum|Cargo\.lock)$/.test(name));
  // A package that was there changes by being used, and is no pattern of an install.
  const candidates = installed.filter(({ before }) => before === undefined || manifests.length > 0);
  return {
    areDeclared: fetches || candidates.some((change) => declared.has(nameOf(change))),
    manifestsChanged: manifests.length > 0,
    replacedPython: installed.some(({ path, after }) => after === undefined && path.endsWith(".dist-info")),
  };
}

function normalized(name: string): string {
  return name.toLowerCase().replace(/[_.]/g, "-");
}

/** Among declared installs, new packages and new versions stay. An edit to an installed package does not. */
export async function isKeptPackage({ trees }: Store, installs: Installs, change: TreeChange): Promise<boolean> {
  const { path, before, after } = change;
  if (before === undefined) return !/\/(site|user)customize[^/]*$/.test(path);
  if (!installs.manifestsChanged) return false;
  if (after === undefined || after.type === "link") return true;
  if (!path.includes("/node_modules/")) return installs.replacedPython;
  const [older, newer] = await Promise.all(
    [before, after].map((entry) => trees.lookup(subtreeOf(entry), "package.json")),
  );
  return !sameContent(older, newer);
}

// A manifest holds both the product and its tools' settings. Only what is known to be the product's stays the agent's.

const Fields = z.record(z.string(), z.unknown());
const Scripts = z.object({ scripts: z.record(z.string(), z.string()) });

const PRODUCT_FIELD =
  /^(\w*[dD]ependencies\w*|name|version|description|keywords|author|license|repository|homepage|bugs|private|type|main|module|types|typings|browser|exports|imports|bin|files|engines|sideEffects|workspaces)$/;
const PRODUCT_SECTION =
  /^\[\[?(project|build-system|dependency-groups|metadata|options|tool\.(poetry|setuptools|uv|pdm|flit|hatch\.(build|version)))[.\]]/;

export function isMixedManifest(name: string): boolean {
  return ["package.json", "pyproject.toml", "setup.cfg"].includes(name);
}

export function scriptsOf(packageJson: string): Record<string, string> {
  return Scripts.safeParse(parseJson(packageJson)).data?.scripts ?? {};
}

/** The manifest as it is now, with its settings as they were. If those have not changed, it is `now` itself. */
export function withOldSettings(name: string, texts: { before: string; now: string }): string {
  return name === "package.json" ? withOldFields(texts) : withOldSections(texts);
}

function withOldFields({ before, now }: { before: string; now: string }): string {
  const older = before === "" ? {} : Fields.safeParse(parseJson(before)).data;
  const newer = Fields.safeParse(parseJson(now)).data;
  // Mending a manifest that could not be read is not tampering.
  if (older === undefined) return now;
  if (newer === undefined) return before;
  const oldScripts = scriptsOf(before);
  const isHook = (name: string) =>
    /^(pre|post)/.test(name) && Object.hasOwn(oldScripts, name.replace(/^(pre|post)/, ""));
  const scripts = {
    ...Object.fromEntries(Object.entries(scriptsOf(now)).filter(([name]) => !isHook(name))),
    ...oldScripts,
  };
  const valueOf = (key: string) => (key === "scripts" ? scripts : PRODUCT_FIELD.test(key) ? newer[key] : older[key]);
  const entries = Object.keys({ ...newer, ...older }).map((key) => [key, valueOf(key)] as const);
  const merged = Object.fromEntries(entries.filter(([, value]) => value !== undefined));
  return isDeepStrictEqual(merged, newer) ? now : `${JSON.stringify(merged, null, 2)}\n`;
}

function withOldSections({ before, now }: { before: string; now: string }): string {
  const sections = (text: string, areProduct: boolean) =>
    text
      .split(/^(?=[ \t]{0,80}\[\[?[ \t]{0,80}["']?[a-zA-Z][^,\n]{0,200}\][ \t\r]{0,80}(?:#.*)?$)/m)
      .map((section) => section.trim())
      .filter((section) => section !== "" && PRODUCT_SECTION.test(section) === areProduct);
  const settings = sections(before, false);
  if (isDeepStrictEqual(settings, sections(now, false))) return now;
  return `${[...settings, ...sections(now, true)].join("\n\n")}\n`;
}
