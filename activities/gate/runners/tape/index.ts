import { javascript } from "../shared/javascript/index.ts";
import { fileBeside, type Runner } from "../shared/runner.ts";

export const tape: Runner = {
  name: "tape",
  language: javascript,
  hooks: { "tape.node.cjs": fileBeside(import.meta.url, "hook.cjs") },
  failure: { start: /^not ok |^\w*Error\b/, end: /^(ok \d|# |1\.\.\d|npm )/ },
};
