import { javascript } from "../shared/javascript/index.ts";
import { fileBeside, type Runner } from "../shared/runner.ts";

export const jest: Runner = {
  name: "Jest",
  language: javascript,
  hooks: { "jest.node.cjs": fileBeside(import.meta.url, "hook.cjs") },
  failure: {
    start: /^ ?FAIL |^ {2}● (?!Console$)/,
    end: /^( ?PASS |\s+[✓○] | {2}● Console$|Test Suites:|Summary of all)/,
  },
};
