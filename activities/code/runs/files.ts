import { z } from "zod";
import { fields } from "../../../core/parse.ts";
import { toolAnswer } from "../../../core/run/tool-call.ts";
import { plural } from "../../../core/text.ts";
import { combine } from "../../../store/moves/combine.ts";
import { comparisonFrom, patchText } from "../../../store/trace/comparison.ts";
import { positionAt } from "../../../store/trace/steps.ts";
import { BashArguments, runBash } from "../../tools/bash.ts";
import { runsTool, targetOf } from "./access.ts";
import { answer } from "./observe.ts";

export const diffRun = runsTool({
  name: "diff_run",
  input: fields({ run: z.string() }),
  async run(context, { run }) {
    const head = await targetOf(context, run);
    const patch = await patchText(context.store, await comparisonFrom(context.store, head, head.state.baseline));
    return toolAnswer(patch, patch);
  },
});

export const compareRuns = runsTool({
  name: "compare_runs",
  input: fields({ run: z.string(), other: z.string() }),
  async run(context, { run, other }) {
    const { conflicts, combined } = await combine(
      context.store,
      await targetOf(context, run),
      await targetOf(context, other),
    );
    return answer(`${plural(conflicts.length, "conflict")}.`, { conflicts, combined });
  },
});

/** In the other run's own sandbox, with that step's services up, as `drover exec` does. */
export const execRun = runsTool({
  name: "exec_run",
  input: BashArguments.extend({ run: z.string(), at: z.int().nonnegative().optional() }),
  load: "work",
  async run(context, { run: id, at, ...command }) {
    const { run } = await targetOf(context, id);
    const { draft, files, signal } = context.at(await positionAt(context.store, run, at));
    const services = draft.state.next.type === "setup" ? [] : await draft.services();
    return files.withScratchCopy({ tree: draft.tree, network: false }, async (copy) => {
      context.notes.push(...(await copy.startServices(services, signal)).problems);
      return runBash(copy, command, signal);
    });
  },
});
