import { javascript } from "../shared/javascript/index.ts";
import { fileBeside, type Runner } from "../shared/runner.ts";

export const mocha: Runner = {
  name: "Mocha",
  language: javascript,
  hooks: { "mocha.node.cjs": fileBeside(import.meta.url, "hook.cjs") },
  failure: {
    start: /^ {2}\d+ failing$|^ Exception during run:|^not ok /,
    end: /^(-+\||=+ Coverage|npm |ok \d|# tests)/,
  },
};
