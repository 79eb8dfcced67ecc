// A step of the build. bundle.ts says what it is for.
import { readFileSync, writeFileSync } from "node:fs";
import { dirname, relative } from "node:path";
import { fileURLToPath } from "node:url";
import { build, type Plugin } from "esbuild";
import { BUNDLE, CODE_CACHE, loadBundle, PARAMETERS } from "./bundle.ts";

const HERE = dirname(fileURLToPath(BUNDLE));

/** Large and seldom used, or in need of their own files. */
const EXTERNAL = [
  "@aws-sdk/*",
  "@modelcontextprotocol/*",
  "@pydantic/genai-prices",
  "@temporalio/worker",
  "esbuild",
  "node-pg-migrate",
  "pg-native",
  "../../worker.js",
];

/** V8 compiles a function when it is first called, so these are loaded before the cache is taken. */
const COMMON = ["@temporalio/client", "../runs/check.js", "../runs/fork.js", "../runs/watch.js", "../changes/index.js"];

/** Drover's modules find scripts and migrations beside the files that they were compiled to. */
const ownUrls: Plugin = {
  name: "own-urls",
  setup(bundler) {
    bundler.onLoad({ filter: /\.js$/ }, ({ path }) => {
      const place = relative(HERE, path);
      if (place.startsWith("../../../")) return undefined;
      const url = `new URL(${JSON.stringify(place)}, bundleUrl).href`;
      return { contents: readFileSync(path, "utf8").replaceAll(/(?<!")import\.meta\.url/g, url) };
    });
  },
};

const { outputFiles } = await build({
  stdin: {
    contents: `export * from "./program.js";
      export const loadCommonModules = () => Promise.all([${COMMON.map((name) => `import("${name}")`).join()}]);`,
    resolveDir: HERE,
  },
  bundle: true,
  platform: "node",
  format: "cjs",
  target: "node20",
  minifyWhitespace: true,
  external: EXTERNAL,
  plugins: [ownUrls],
  banner: { js: `(function (${PARAMETERS.join()}) {"use strict";` },
  footer: { js: "})" },
  write: false,
});
const source = outputFiles
  .map(({ text }) => text)
  .join("")
  .replaceAll(/\bimport\("/g, 'importExternal("');
const { script, loadCommonModules } = loadBundle(source);
await loadCommonModules();
writeFileSync(BUNDLE, source);
writeFileSync(CODE_CACHE, script.createCachedData());
