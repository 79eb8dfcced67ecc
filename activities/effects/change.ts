import { FINISH, toolError } from "../../core/run/tool-call.ts";
import { asDirectory } from "../../store/blobs/trees.ts";
import { replayChange } from "../../store/diff/replay.ts";
import { changedFiles } from "../../store/trace/comparison.ts";
import { finishTool } from "../gate/tools.ts";
import type { StepContext } from "../step/context.ts";
import type { Effect } from "../step/effect.ts";
import { callEffect, completed } from "./tool.ts";

/** In a run of `drover check`, this one step stands for all of an agent's work. */
export const changeEffect: Effect<"change"> = {
  describe: () => "Bringing in the change",

  intent: () => Promise.resolve({}),

  async act({ store, draft, position }) {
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
    return { files: (await changedFiles(store, { ...position, step }, position.step.tree)).length };
  },
};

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
