import { captured, fileBeside, type Runner } from "../shared/runner.ts";
import { rewriteGo } from "./control.ts";
import { quietGo, readGo } from "./output.ts";

export const go: Runner = {
  name: "go test",
  language: {
    files: /\.go$/,
    titlesIn: (source) => captured(source, /\bfunc (?:\(\w+ \*?\w+\) (Test\w*)|(\w+))/g),
    control: rewriteGo,
  },
  hooks: {
    "go.env.sh": fileBeside(import.meta.url, "env.sh"),
    "go.shim.sh": fileBeside(import.meta.url, "shim.sh"),
  },
  read: readGo,
  quiet: quietGo,
  failure: {
    start: /^(--- FAIL: |panic: |# \S+( \[\S+\])?$|FAIL\t)/,
    end: /^(ok {2}\t|\? {3}\t|=== |--- (PASS|SKIP))/,
  },
};
