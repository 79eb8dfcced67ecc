// Every Node process of a check loads this first. It calls each runner's hook with the tools below.
const { ChildProcess } = require("node:child_process");
const { openSync, readdirSync, readFileSync, writeSync } = require("node:fs");
const Module = require("node:module");
const paths = require("node:path");

const { stringify } = JSON;
const VARIABLES = ["DROVER_REPORTS", "DROVER_ONLY", "DROVER_CONTROL"];
const LINTER =
  /[\\/](\.bin|bin|dist)[\\/](eslint|xo|(semi|ts-)?standard|prettier|biome|oxlint|dprint|jshint|jscs|tslint|eclint|knip|tsd)(\.[cm]?js)?$|[\\/]node_modules[\\/](xo|(semi|ts-)?standard|tsd)[\\/]/;

/** Where a runner's hook writes down its tests. records.ts reads the entries. */
function openSession(runner) {
  const file = openSync(`${__dirname}/${process.pid}.json`, "a");
  const prefix = `${runner} ${process.pid} ${process.hrtime.bigint()}`;
  const ids = new Map();
  const write = (document) => writeSync(file, `${stringify(document)}\n`);
  // Without folder or extension, so that they outlast a build.
  const only = process.env.DROVER_ONLY?.split("\n").map((path) => paths.parse(path).name);
  return {
    only,
    isLeftOut: (path) => only !== undefined && !only.includes(paths.parse(path).name),
    note: (note) => write({ note }),
    /** Replaces what was entered under the same key. With no entry, it withdraws that. */
    enter(key, entry) {
      if (!ids.has(key)) ids.set(key, `${prefix} ${ids.size}`);
      write({ runner, id: ids.get(key), ...entry });
    },
  };
}

const sessions = new Map();
const [loadListeners, spawnListeners] = [[], []];

const tools = {
  folder: __dirname,
  /** The CommonJS files that are being loaded, outermost first. */
  loading: [],
  /**
   * Takes this process for a runner, or gives undefined if it belongs to another. A runner that a test starts is no part
   * of the suite, so the variables go out of the environment, unless the runner's own child processes need them.
   */
  claim(runner, { keepsVariables = false } = {}) {
    if (!sessions.has(runner) && process.env.DROVER_REPORTS) {
      sessions.set(runner, openSession(runner));
      if (!keepsVariables) for (const name of VARIABLES) delete process.env[name];
    }
    return sessions.get(runner);
  },
  /** Calls `listener` with a module whose path matches, once it has loaded or failed to. */
  onLoad: (pattern, listener) => loadListeners.push({ pattern, listener }),
  /** `listener` may change the options of a child process, and return a function that gets the child. */
  onSpawn: (listener) => spawnListeners.push(listener),
  sourceOf(path) {
    try {
      return readFileSync(path, "utf8");
    } catch {
      return "";
    }
  },
};

function watchLoads() {
  const { load } = Module.prototype;
  Module.prototype.load = function (path, ...rest) {
    tools.loading.push(path);
    try {
      return load.call(this, path, ...rest);
    } finally {
      tools.loading.pop();
      for (const { pattern, listener } of loadListeners) if (pattern.test(path)) listener(this, path);
    }
  };
}

function watchSpawns() {
  const { spawn } = ChildProcess.prototype;
  ChildProcess.prototype.spawn = function (options) {
    const followers = options?.args && options.envPairs ? spawnListeners.map((listener) => listener(options)) : [];
    const result = spawn.call(this, options);
    for (const follow of followers) follow?.(this);
    return result;
  };
}

/** A script of package.json may set NODE_OPTIONS, as Jest's ES modules need, and would lose this file by that. */
function stayInScripts({ args, envPairs }) {
  const script = envPairs.find((pair) => pair.startsWith("npm_lifecycle_script="))?.replace(/^\w+=/, "");
  if (!process.env.DROVER_REPORTS || !script || args.at(-2) !== "-c" || !args.at(-1).startsWith(script)) return;
  const assignment = /'[^']*'|"[^"]*"|(?<=^|[\s;&|(])NODE_OPTIONS=/g;
  const keep = (match) => (match.startsWith("N") ? `${match}"$DROVER_NODE_OPTIONS "` : match);
  args.push(args.pop().replace(assignment, keep));
}

if (process.env.DROVER_REPORTS && require("node:worker_threads").isMainThread) {
  // A control's files are not as a linter wants them, and it would stop the command before any test ran.
  const onlyChecksTypes = /[\\/]tsc$/.test(process.argv[1]) && process.argv.includes("--noEmit");
  if (process.env.DROVER_CONTROL && (LINTER.test(process.argv[1]) || onlyChecksTypes)) process.exit(0);
  tools.onSpawn(stayInScripts);
  for (const name of readdirSync(__dirname)) if (name.endsWith(".node.cjs")) require(`./${name}`)(tools);
  watchLoads();
  watchSpawns();
}
