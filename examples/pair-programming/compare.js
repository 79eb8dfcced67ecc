// node examples/pair-programming/compare.js [--model MODEL] [--by MODEL] [--pairs FOLDER]
import { cpSync, existsSync, mkdtempSync, readdirSync, readFileSync, rmSync } from "node:fs";
import { createRequire } from "node:module";
import { tmpdir } from "node:os";
import { dirname, join, resolve } from "node:path";
import { parseArgs } from "node:util";
import { connect, DroverError, loadTask, MergeConflictError, UsageError } from "drover";

const { values: flags } = parseArgs({
  options: {
    model: { type: "string" },
    by: { type: "string" },
    pairs: { type: "string", default: join(import.meta.dirname, "pairs") },
  },
});

/** Each way of working gives the run that holds both features, or else says what went wrong. */
const WAYS = {
  async solo({ solo }, start) {
    return (await start(solo)).result();
  },

  async unsupervised({ a, b }, start) {
    const runs = [await start(a), await start(b)];
    const failed = (await Promise.all(runs.map((run) => run.result()))).find(({ status }) => status !== "verified");
    if (failed) return failed;
    try {
      return await (await drover.merge(runs[0].id, runs[1].id)).result();
    } catch (error) {
      if (!(error instanceof MergeConflictError)) throw error;
      return { status: `conflict in ${error.conflicts.map(({ path }) => path).join(", ")}` };
    }
  },

  async supervised({ a, b }, start) {
    const runs = [(await start(a)).id, (await start(b)).id];
    const input = { model: flags.by, cancelPaused: true };
    const { id, output, summary } = await (await drover.startMetaAgent("supervise", { runs, input })).result();
    if (!output?.result) return { id, status: output?.problem ?? summary };
    return (await drover.get(output.result)).info();
  },
};

async function loadPair(folder) {
  const modelOf = (agent) => {
    const script = join(folder, "scripts", `${agent}.yaml`);
    if (!flags.model && !existsSync(script)) throw new UsageError(`There is no ${script}. Name a model with --model.`);
    return flags.model ?? `script:${script}`;
  };
  const [a, b] = await Promise.all(
    ["a", "b"].map((agent) => loadTask(join(folder, `${agent}.yaml`), { model: modelOf(agent) })),
  );
  const checks = [...(a.checks ?? []), ...(b.checks ?? [])];
  const solo = {
    ...a,
    name: "both features",
    model: modelOf("solo"),
    prompt: `${a.prompt}\n\n${b.prompt}`,
    checks: [...new Map(checks.map((check) => [JSON.stringify(check), check])).values()],
    hidden: (a.hidden ?? b.hidden) && { ...a.hidden, ...b.hidden },
  };
  return { a, b, solo };
}

function projectOf(folder) {
  if (existsSync(join(folder, "project"))) return join(folder, "project");
  const manifest = join(folder, "pair.json");
  if (!existsSync(manifest)) throw new UsageError(`${folder} needs a folder named project, or a pair.json.`);
  return dirname(createRequire(manifest).resolve(`${JSON.parse(readFileSync(manifest, "utf8")).package}/package.json`));
}

async function compare(scratch) {
  const names = existsSync(flags.pairs) ? readdirSync(flags.pairs) : [];
  const pairs = names.filter((name) => existsSync(join(flags.pairs, name, "a.yaml"))).sort();
  if (pairs.length === 0) throw new UsageError(`${flags.pairs} has no folder with an a.yaml and a b.yaml.`);
  const passes = { solo: 0, unsupervised: 0, supervised: 0 };
  for (const pair of pairs) {
    const folder = resolve(flags.pairs, pair);
    const tasks = await loadPair(folder);
    const workspace = join(scratch, pair);
    cpSync(projectOf(folder), workspace, { recursive: true, verbatimSymlinks: true });
    const start = (task) => drover.start(task, { workspace });
    const results = await Promise.all(Object.entries(WAYS).map(async ([way, work]) => [way, await work(tasks, start)]));
    for (const [way, { id = "", status, summary }] of results) {
      if (status === "verified") passes[way]++;
      console.log(`${pair}  ${way.padEnd(14)}${status.split("\n")[0]}  ${id}`.trimEnd());
      // Such as a wrong key, which is no fault of the model's and would make the rates meaningless.
      if (status === "paused" || status === "failed") console.log(`  ${summary}`);
    }
  }
  console.log();
  for (const [way, count] of Object.entries(passes)) {
    const rate = flags.model ? `  ${Math.round((100 * count) / pairs.length)}%` : "";
    console.log(`${way.padEnd(14)}${count} of ${pairs.length} passed${rate}`);
  }
  if (!flags.model) console.log("The agents were scripted: this shows the mechanism, and is no success rate.");
}

const drover = await connect();
const scratch = mkdtempSync(join(tmpdir(), "drover-pairs-"));
try {
  await compare(scratch);
} catch (error) {
  if (!(error instanceof DroverError)) throw error;
  console.error(error.message);
  process.exitCode = 2;
} finally {
  await drover.close();
  rmSync(scratch, { recursive: true });
}
