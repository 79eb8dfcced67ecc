import { fileURLToPath } from "node:url";
import { execa } from "execa";
import { useDrover } from "../support/drover.ts";
import { sharedEnv } from "../support/shared-stack.ts";

const { drover } = useDrover();

test("two features that collide fail to merge unsupervised, and pass both test sets supervised", async () => {
  const example = fileURLToPath(new URL("../../examples/pair-programming/compare.js", import.meta.url));
  const { stdout } = await execa(process.execPath, [example], { env: sharedEnv });
  expect(stdout).toMatch(/ solo +verified.*\n.* unsupervised +conflict in index\.js\n.* supervised +verified/);
  expect(stdout).not.toMatch(/%/);

  const merged = await (await drover()).get(/ supervised +verified +(\S+)/.exec(stdout)![1]!);
  const { relation, verdict } = await merged.info();
  expect([relation, verdict!.checks.map(({ id }) => id).sort()]).toEqual([
    "merge",
    ["check-1", "isClientError", "toJSON"],
  ]);
  const tests = JSON.stringify(await merged.evidence());
  for (const name of ["toJSON gives", "isClientError is true", "Create error with zero parameter"])
    expect(tests).toContain(name);
}, 240_000);
