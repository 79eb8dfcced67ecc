import { javascript } from "../shared/javascript/index.ts";
import { fileBeside, type Runner } from "../shared/runner.ts";

export const ava: Runner = {
  name: "AVA",
  language: javascript,
  hooks: { "ava.node.cjs": fileBeside(import.meta.url, "hook.cjs") },
  failure: {
    start: /^ {2}(─$|Uncaught exception in |Unhandled rejection in )|^not ok /,
    end: /^( {2}✔ |-+\||=+ Coverage|npm |ok \d|1\.\.\d)/,
  },
};
