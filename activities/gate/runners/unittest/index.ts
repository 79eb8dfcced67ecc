import { python } from "../shared/python/index.ts";
import { fileBeside, type Runner } from "../shared/runner.ts";

export const unittest: Runner = {
  name: "unittest",
  language: python,
  hooks: { "after-unittest.runner.py": fileBeside(import.meta.url, "hook.py") },
  failure: { start: /^={70}$/, end: /^Ran \d+ tests? in / },
};
