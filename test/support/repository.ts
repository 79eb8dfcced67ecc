import { gitUser } from "../files/git-user.ts";
import { scratch } from "./shared-stack.ts";

/** A repository whose one commit holds `files`, and in which the script `change` has then been run. */
export function changedRepository(files: Record<string, string | Buffer>, change: string, user = gitUser(scratch)) {
  const workspace = user.repository(files);
  user.sh(workspace, change);
  return { workspace, sh: (script: string) => user.sh(workspace, script), env: user.env };
}

/** A file for `node --test`, with one test for each expression. In them, `m` is the module `lib.js`. */
export function testsOf(tests: Record<string, string>) {
  const lines = Object.entries(tests).map(([name, holds]) => `test("${name}", () => assert.ok(${holds}));\n`);
  return `const { test } = require("node:test");\nconst assert = require("node:assert");\nconst m = require("./lib.js");\n${lines.join("")}`;
}

/** Every path with its size, mode and time, and the content of the index. */
export const FINGERPRINT = `find . -printf '%p %s %m %T@\\n' | sort; cksum .git/index`;
