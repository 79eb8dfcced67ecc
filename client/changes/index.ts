/** How a run's files reach the user: `diff`, `apply`, `export` and `checkout`. Trees here are `workspace/` subtrees. */
export { applyChanges, type ApplyRequest, type ApplyResult, mergeBase, undoApply } from "./apply.ts";
export { exportBranch, type Exported } from "./branch.ts";
export { checkoutTree } from "./checkout.ts";
export { asGitApplies, type FilterRequest } from "./filters.ts";
export { type Changes, listChanges, renderPatch } from "../../store/diff/patch.ts";
export type { Comparison } from "../../store/diff/select.ts";
