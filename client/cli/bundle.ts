// Finding and compiling hundreds of modules would be most of a command's time. So the build joins them in one script,
// and saves what V8 compiles it to. Another version of Node ignores that cache.
import { createRequire } from "node:module";
import { fileURLToPath } from "node:url";
import { Script } from "node:vm";

export const BUNDLE = new URL("bundled.cjs", import.meta.url);
export const CODE_CACHE = new URL("bundled.cache", import.meta.url);

/** What the bundle's code is given. A script has no `import()` or `import.meta` of its own. */
const SCOPE = {
  require: createRequire(BUNDLE),
  importExternal: (name: string) => import(name),
  bundleUrl: BUNDLE.href,
};
export const PARAMETERS = ["module", ...Object.keys(SCOPE)];

type Exports = typeof import("./program.ts") & { loadCommonModules: () => Promise<unknown> };

export function loadBundle(source: string, cachedData?: Buffer): Exports & { script: Script } {
  const script = new Script(source, { filename: fileURLToPath(BUNDLE), cachedData });
  const module = { exports: {} as Exports };
  (script.runInThisContext() as (...values: unknown[]) => void)(module, ...Object.values(SCOPE));
  return { ...module.exports, script };
}
