import { posix } from "node:path";
import { FINISH, toolError } from "../../core/run/tool-call.ts";
import { clip } from "../../core/text.ts";
import { asDirectory } from "../../store/blobs/trees.ts";
import { replayChange } from "../../store/diff/replay.ts";
import { changedFiles } from "../../store/trace/comparison.ts";
import { LOCK_FILE, MANIFEST } from "../gate/protection/paths.ts";
import { finishTool } from "../gate/tools.ts";
import type { StepContext } from "../step/context.ts";
import { type Effect, StepFailure } from "../step/effect.ts";
import { runBash } from "../tools/bash.ts";
import { SETUP_TIMEOUT_SECONDS } from "./preparation.ts";
import { callEffect, completed } from "./tool.ts";

/** In a run of `drover check`, this one step stands for all of an agent's work. */
export const changeEffect: Effect<"change"> = {
  describe: () => "Bringing in the change",

  intent: () => Promise.resolve({}),

  async act(context) {
    const { store, draft, position } = context;
    const { trees } = store;
    const { change } = await draft.task();
    const workspace = asDirectory(await trees.lookup(draft.tree, "workspace"));
    if (!change || !workspace) throw new Error("The run has no change to bring in.");
    const builtAtMs = Math.max(Date.now(), (await draft.ledger()).builtAtMs ?? 0);
    const replay = { onto: workspace.hash, from: change.before, to: change.after, builtAtMs };
    const hash = await replayChange(trees, draft.batch, replay);
    draft.tree = await trees.edit(draft.batch, draft.tree, [["workspace", { ...workspace, hash }]]);
    draft.emit({ type: "change-taken" });
    const step = { ...position.step, tree: draft.tree };
    const files = await changedFiles(store, { ...position, step }, position.step.tree);
    const names = files.map((path) => posix.basename(path));
    if (names.some((name) => MANIFEST.test(name) || LOCK_FILE.test(name))) await installAgain(context);
    return { files: files.length };
  },
};

/** Other setup commands, such as `initdb`, may not be safe to repeat. */
const INSTALL =
  /\b(npm (ci|i|install)|(pnpm|yarn|bun|pip[\d.]*|poetry|pipenv) (i|install)|(uv|pip|pipenv|poetry) sync|go mod download|cargo fetch)(\s|$)|\bdependency:|(^|&&|;)\s*yarn\s*($|--|&&|;)/;

/** Setup has installed the base's packages, and the change may declare others. */
async function installAgain(context: StepContext): Promise<void> {
  const { draft, files, signal } = context;
  const commands = ((await draft.task()).setup ?? []).filter((command) => INSTALL.test(command));
  if (commands.length === 0) return;
  await draft.batch.flush();
  await files.withScratchCopy({ tree: draft.tree, network: true }, async (copy) => {
    for (const command of commands) {
      const outcome = await runBash(copy, { command, timeoutSeconds: SETUP_TIMEOUT_SECONDS }, signal);
      if (!outcome.isError) continue;
      const output = clip(copy.clean(outcome.text), 4000);
      throw new StepFailure("fail", `The setup command \`${clip(command, 200)}\` fails with the change.\n${output}`);
    }
    draft.tree = (await copy.snapshot(draft.batch, signal)).tree;
  });
}

const hasNoAgent = ({ position }: StepContext) => position.state.next.type === "judge";

/** A call of `finish`. Where there is no agent to make one, the runtime does. */
export const verifyEffect: Effect<"verify"> = {
  ...callEffect,

  intent: (context) => (hasNoAgent(context) ? Promise.resolve({ tool: FINISH, args: {} }) : callEffect.intent(context)),

  async act(context, intent) {
    if (!hasNoAgent(context)) return callEffect.act(context, intent);
    return completed(context, await finishTool.run(context, { summary: "" }));
  },

  unknown(context, reached) {
    if (!hasNoAgent(context)) return callEffect.unknown(context, reached);
    const reason = `The checks were cut short after they had reached ${reached}, and may have taken effect there. Resuming runs them again.`;
    context.draft.emit({ type: "paused", reason });
    return Promise.resolve({ ...toolError(reason), fate: "unknown" });
  },
};
