import { cpSync, readFileSync } from "node:fs";
import { join } from "node:path";
import { cli, cliJson } from "../support/drover.ts";
import { CHECKOUT } from "../support/installed.ts";
import { scratch } from "../support/shared-stack.ts";

test("the code task mends the demo's project through a sub-task, and a revert retracts its announcement", async () => {
  const example = (path: string) => join(CHECKOUT, "examples", path);
  const [cwd, log] = [scratch(), join(scratch(), "log")];
  cpSync(example("demo/project"), cwd, { recursive: true });
  const flags = ["--task", example("code-task/tasks.ts"), "--model", `script:${example("demo/agent.yaml")}`];
  const run = await cliJson(["run", ...flags, "--input", JSON.stringify({ log })], { cwd });
  expect(run).toMatchObject({ status: "verified", output: { mended: true } });

  expect((await cli(["revert", `${run.id}@1`])).stdout).toMatch(/Undone by its compensation/);
  expect(readFileSync(log, "utf8")).toMatch(/^(The zone's offset.*)\nRetracted: \1\n$/);
});
