import { type FileHandle, open } from "node:fs/promises";
import type { Command } from "@commander-js/extra-typings";
import { z } from "zod";
import { errorMessage, UsageError } from "../../../core/errors.ts";
import { parseInput } from "../../../core/parse.ts";
import { tooLarge } from "../../../core/task/definition.ts";
import { SubtaskEdit } from "../../../core/task/program.ts";
import { MAX_TASK_BYTES } from "../../../core/task/task.ts";
import { oneLine, plural, shortId } from "../../../core/text.ts";
import type BestOf from "../../../workflows/meta/best-of.ts";
import type Bisect from "../../../workflows/meta/bisect.ts";
import type Optimise from "../../../workflows/meta/optimise.ts";
import type Supervise from "../../../workflows/meta/supervise.ts";
import type { Drover } from "../../sdk/drover.ts";
import type { RunHandle } from "../../sdk/run-handle.ts";
import { repeatable, resolveRef, wholeNumber } from "../arguments.ts";
import { follow, followMetaAgent, importing } from "../follow.ts";
import { connected, type Invocation, subcommand } from "../invocation.ts";
import { showRun } from "../show-run.ts";
import { taskFrom } from "../task-flags.ts";

type OutputOf<Task extends { output?: unknown }> = z.output<Extract<Task["output"], z.ZodType>>;
type Rollouts = OutputOf<typeof BestOf>;

const DETACH_FLAG = ["--detach", "return once it has started"] as const;

/** Merging runs, and the meta-agents that ship with Drover. */
export function addMetaCommands(program: Command): void {
  subcommand(program, "merge <run> <other>", "merge two runs' files into a new run that must pass the checks of both")
    .option("--resolve", "have an agent settle conflicts and mend what the gate finds")
    .option("--model <model>", "that agent's model (default: the first run's)")
    .option(...DETACH_FLAG)
    .action((id, other, options) =>
      connected(options, async ({ drover, terminal }) => {
        const merged = await drover.merge(id, other, { resolve: options.resolve, model: options.model });
        return follow(terminal, [merged], { from: 0, detach: options.detach });
      }),
    );
  addSupervise(program);
  addBestOf(program);
  addOptimise(program);
  addBisect(program);
}

function addSupervise(program: Command): void {
  subcommand(program, "supervise", "watch agents that work side by side on one folder, step in, and merge their work")
    .argument("[runs...]", "agents that are under way")
    .option("--task <file>", "start an agent on this task (repeatable)", repeatable)
    .option("--workspace <dir>", "the project's folder (default: the repository that you are in)")
    .option("--model <model>", "the model of the agents that it starts")
    .option("--by <model>", "a model that decides on each incident, in place of the rules")
    .option("--resolve", "hand conflicts that are left at the end to an agent")
    .option(...DETACH_FLAG)
    .action(async (names, options) => {
      const { task: files = [], workspace, model } = options;
      if (names.length + files.length === 0)
        throw new UsageError(
          "Name the agents: drover supervise --task a.yaml --task b.yaml, or drover supervise RUN RUN",
        );
      await connected(options, async (invocation) => {
        const { drover, terminal } = invocation;
        const agents = await Promise.all(names.map((name) => drover.get(name)));
        const tasks = await Promise.all(files.map((task) => taskFrom(invocation, { task, workspace, model })));
        const started: RunHandle[] = [];
        const supervisor = await importing(terminal, async (controls) => {
          for (const task of tasks) started.push(await drover.start(task, { ...controls, workspace }));
          const runs = [...agents, ...started].map(({ id }) => id);
          return drover.startMetaAgent("supervise", { runs, input: { model: options.by, resolve: options.resolve } });
        }).catch(async (error: unknown) => {
          await Promise.allSettled(started.map((run) => run.cancel()));
          throw error;
        });
        return followMetaAgent<OutputOf<typeof Supervise>>(invocation, supervisor, {
          detach: options.detach,
          agents: [...agents, ...started],
          async show(output) {
            for (const { run, action, reason } of output.actions)
              terminal.line(["bold", action.padEnd(9)], `${shortId(run)}  ${oneLine(reason, 200)}`);
            if (output.actions.length === 0) terminal.line("The supervisor never had to step in.");
            await showResult(invocation, output.result, output.problem);
          },
          conclude: ({ passed }) => passed,
        });
      });
    });
}

function addBestOf(program: Command): void {
  subcommand(program, "best-of", "fork a run several times, and pick the best branch")
    .argument("<ref>", "RUN@N to branch after step N, or RUN for its start")
    .option("-n, --count <count>", "how many branches (default: 4)", wholeNumber)
    .option("--steer <text>", "a message for the model")
    .option("--model <model>", "another model")
    .option("--score <command>", "prints a number for a branch's files; the highest that passes wins")
    .option("--keep", "let the other branches finish once one has passed")
    .option("--export <file>", "write the tree of rollouts, with rewards, as JSON Lines")
    .option(...DETACH_FLAG)
    .action(async (ref, options) => {
      const { count, steer, model, score, keep } = options;
      if (options.export !== undefined && options.detach)
        throw new UsageError("--export waits for the branches, so it cannot go with --detach.");
      await connected(options, async (invocation) => {
        const { drover, terminal } = invocation;

        const { run, at = await startOf(run) } = await resolveRef(drover, ref);
        await using file = options.export === undefined ? undefined : await openRolloutFile(options.export);
        const meta = await drover.startMetaAgent("best-of", {
          runs: [run.id],
          input: { at, count, steer, model, score, keep },
        });
        return await followMetaAgent<Rollouts>(invocation, meta, {
          detach: options.detach,
          async show({ rollouts, winner }) {
            for (const { id, status, reward, problem = "" } of rollouts)
              terminal.line(
                id === winner ? ["green", "* "] : "  ",
                `${shortId(id)}  ${status.padEnd(13)}reward ${reward ?? "unknown"}  ${oneLine(problem, 300)}`.trimEnd(),
              );
            const scored =
              score === undefined ? "" : " with a score (the last line that --score prints must be a number)";
            await showResult(invocation, winner, `No branch passed the gate${scored}.`);
          },
          async conclude(output) {
            if (file) await writeRollouts(drover, file, output);
            return output.winner !== null;
          },
        });
      });
    });
}

function addOptimise(program: Command): void {
  subcommand(
    program,
    "optimise",
    "try edits to a code task's sub-tasks on recorded runs, and keep those that only help",
  )
    .argument("<runs...>", "runs that have ended, both passes and failures")
    .option("--edits <file>", "a YAML or JSON list of { subtask, prompt, append, model }")
    .option("--propose <count>", "ask a model for this many edits", wholeNumber)
    .option("--by <model>", "that model (default: the first run's)")
    .option("--repeat-outside", "allow runs that acted on the outside world, which their forks do again")
    .option(...DETACH_FLAG)
    .action(async (runs, options) => {
      const { propose, by: model, repeatOutside } = options;
      if (options.edits === undefined && !propose)
        throw new UsageError("Give edits to try with --edits FILE, or --propose COUNT.");
      const edits = options.edits === undefined ? [] : await readEdits(options.edits);
      await connected(options, async (invocation) => {
        const { drover, terminal } = invocation;
        const meta = await drover.startMetaAgent("optimise", { runs, input: { edits, propose, model, repeatOutside } });
        return followMetaAgent<OutputOf<typeof Optimise>>(invocation, meta, {
          detach: options.detach,
          show({ trials, kept, total, passedBefore, passedAfter }) {
            for (const { edit, kept: isKept, mended, broken } of trials) {
              const tally = `mended ${mended.length}, ${mended.length > 0 ? `broke ${broken.length}` : "passes not tried"}`;
              terminal.line(
                isKept ? ["green", "kept     "] : ["red", "dropped  "],
                `${tally}  ${JSON.stringify(edit)}`,
              );
            }
            terminal.line(
              `${passedBefore} of ${plural(total, "run")} passed as recorded, and ${passedAfter} with ${plural(kept.length, "edit")}.`,
            );
          },
          conclude: ({ kept, total, passedBefore }) => kept.length > 0 || passedBefore === total,
        });
      });
    });
}

function addBisect(program: Command): void {
  subcommand(program, "bisect", "find the step that broke a check")
    .argument("<ref>", "RUN, or RUN@N to look no further than step N")
    .requiredOption("--check <command>", "a command that exits with 0 on good files")
    .option("--timeout <seconds>", "a check that takes longer has failed (default: 1800)", wholeNumber)
    .action((ref, options) =>
      connected(options, async (invocation) => {
        const { drover, terminal } = invocation;
        const { run, at } = await resolveRef(drover, ref);
        const input = { check: options.check, at, timeoutSeconds: options.timeout };
        const meta = await drover.startMetaAgent("bisect", { runs: [run.id], input });
        return followMetaAgent<OutputOf<typeof Bisect>>(invocation, meta, {
          show({ step, problem = "" }) {
            if (step === null) return terminal.line(problem);
            const [before, after] = [step.seq - 1, step.seq].map((seq) => `${shortId(run.id)}@${seq}`);
            terminal.line(["red", `Step ${step.seq} broke it`], `: ${step.summary}`);
            for (const file of step.files.slice(0, 30)) terminal.line(`  ${oneLine(file, 400)}`);
            if (step.output.trim()) terminal.line("\n", ["dim", step.output.trimEnd()]);
            terminal.line(
              "\n",
              ["dim", "Next      "],
              `drover diff ${before} ${after}\n          drover fork ${before} --steer "..."`,
            );
          },
          conclude: ({ step }) => step !== null,
        });
      }),
    );
}

async function showResult({ drover, terminal }: Invocation, id: string | null, problem = ""): Promise<void> {
  terminal.line();
  if (id === null) return terminal.line(["red", problem]);
  const run = await drover.get(id);
  await showRun(terminal, run, await run.info());
}

/** After the setup and the first run of the checks, which the branches then share. */
async function startOf(run: RunHandle): Promise<number> {
  let start = 0;
  // A baseline that the sandbox had stopped is taken again.
  for await (const { kind, seq } of run.steps({ until: "now" })) {
    if (kind === "baseline") start = seq;
    else if (kind === "model" || kind === "tool" || kind === "verify") break;
  }
  return start;
}

async function readEdits(path: string): Promise<SubtaskEdit[]> {
  const { readData } = await import("../../tasks/data-file.ts");
  return parseInput(z.array(SubtaskEdit), await readData(path, MAX_TASK_BYTES, () => tooLarge(path)), path);
}

/** Opened before any token is spent, so that a wrong path is found at once. What it holds stays until the end. */
function openRolloutFile(path: string): Promise<FileHandle> {
  return open(path, "a").catch((cause: unknown) => {
    throw new UsageError(`--export cannot write ${path}: ${errorMessage(cause)}`, { cause });
  });
}

/** One line for the conversation that the branches share, then one for each with the messages that it added. */
async function writeRollouts(drover: Drover, file: FileHandle, { run, at, winner, rollouts }: Rollouts): Promise<void> {
  const write = (node: object) => file.appendFile(`${JSON.stringify(node)}\n`);
  const shared = await drover.transcript(run, { at });
  const trunk = `${run}@${at}`;
  if ((await file.stat()).isFile()) await file.truncate();
  await write({ id: trunk, parent: null, messages: shared });
  for (const rollout of rollouts) {
    const branch = await drover.get(rollout.id);
    const { model, usage } = await branch.info();
    // A compaction puts a new conversation in place of the old one.
    const conversations = [];
    for await (const { kind, seq } of branch.steps({ from: at + 1, until: "now" }))
      if (kind === "compact") conversations.push(await drover.transcript(branch.id, { at: seq - 1 }));
    const [first, ...compacted] = [...conversations, await drover.transcript(branch.id)];
    const messages = first.slice(shared.length);
    await write({ ...rollout, parent: trunk, chosen: rollout.id === winner, model, usage, messages, compacted });
  }
}
