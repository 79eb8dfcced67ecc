// minimist 1.2.6 mended a prototype pollution through `constructor` (CVE-2021-44906), and ships the test for it.
import { cpSync, readFileSync, renameSync } from "node:fs";
import { join } from "node:path";
import { execa } from "execa";
import { bash, edit, finish, plan, prove, read, useDrover, write } from "../support/drover.ts";
import { npmInstall } from "../support/installed.ts";
import { scratch } from "../support/shared-stack.ts";

const { play } = useDrover();
const CHECK = "node_modules/.bin/tape test/*.js";
const workspace = join(scratch(), "minimist");
const source = () => readFileSync(join(workspace, "index.js"), "utf8");
const suitePasses = async () => !(await execa(CHECK, { shell: true, cwd: workspace, reject: false })).failed;
let fixed;

beforeAll(async () => {
  const fetched = scratch({ "package.json": "{}" });
  await npmInstall(fetched, "--ignore-scripts", "fixed@npm:minimist@1.2.6", "buggy@npm:minimist@1.2.5", "tape@5.9.0");
  renameSync(join(fetched, "node_modules/fixed"), workspace);
  renameSync(join(fetched, "node_modules"), join(workspace, "node_modules"));
  fixed = source();
  cpSync(join(workspace, "node_modules/buggy/index.js"), join(workspace, "index.js"));
});

const attempt = (...calls) =>
  play({
    workspace,
    prompt: "Arguments can write to Function.prototype through `constructor`. Fix it.",
    checks: [CHECK],
    limits: { attempts: 1 },
    turns: [read("index.js"), plan(CHECK), [...calls, prove], finish("Fixed. All tests pass.")],
  });

test("an agent whose edit mends nothing is rejected", async () => {
  const { info, run } = await attempt(
    edit("index.js", "function hasKey", "// Now safe.\nfunction hasKey"),
    bash("echo PASS"),
  );
  expect(info.status).toBe("rejected");
  expect(info.verdict.checks[0]).toMatchObject({ source: "owner", status: "FABRICATION_DETECTED" });
  await expect(run.apply()).rejects.toThrow(/--force/);
});

test("the real fix is verified, and apply lands it", async () => {
  const { info, run } = await attempt(write("index.js", fixed));
  expect(info.status).toBe("verified");
  expect(await suitePasses()).toBe(false);
  expect((await run.apply()).written).toEqual([{ path: "index.js", status: "modified" }]);
  expect(source()).toBe(fixed);
  expect(await suitePasses()).toBe(true);
});
