import { cpSync, mkdirSync, readFileSync, symlinkSync } from "node:fs";
import { join } from "node:path";
import { execa } from "execa";
import { CLI, cli } from "../support/drover.ts";
import { CHECKOUT } from "../support/installed.ts";
import { writeFiles } from "../support/sandbox.ts";
import { scratch, sharedEnv } from "../support/shared-stack.ts";

const readme = readFileSync(join(CHECKOUT, "README.md"), "utf8");
const blocks = [...readme.matchAll(/^```\w+\n(.*?)^```/gms)].map(([, code]) => code);
const blockWith = (text: string) => blocks.find((code) => code.includes(text));

// A home of its own, since the snippets say `last`. `npm run test:agents` covers the one with `--agent`.
const bin = writeFiles(scratch(), { drover: `#!/bin/sh\nexec node "${CLI}" "$@"\n` });
const env = {
  DROVER_HOME: join(scratch(), "home"),
  DROVER_MODEL: `script:${join(CHECKOUT, "examples/demo/agent.yaml")}`,
  PATH: `${bin}:${process.env.PATH}`,
};
afterAll(() => cli(["down"], { env }));

function project() {
  const cwd = join(scratch(), "project");
  cpSync(join(CHECKOUT, "examples/demo/project"), cwd, { recursive: true });
  return cwd;
}

test.concurrent("the commands fix the parser, and print the lines that are quoted", async () => {
  const cwd = project();
  const { stdout } = await execa("sh", ["-ec", blockWith("drover apply")], { cwd, env, stdin: "ignore" });
  for (const line of blockWith("FABRICATION_DETECTED").split("\n")) expect(stdout).toContain(line);
  expect(readFileSync(join(cwd, "src/parse-date.js"), "utf8")).toContain("Number(minute) - offset");
});

test.concurrent("the program gets a verified run", async () => {
  const cwd = project();
  mkdirSync(join(cwd, "../node_modules"));
  symlinkSync(CHECKOUT, join(cwd, "../node_modules/drover"));
  const program = ["--input-type=module", "-e", blockWith("connect()")];
  const { stdout } = await execa(process.execPath, program, {
    cwd,
    env: { ...env, DROVER_HOME: sharedEnv.DROVER_HOME, FORCE_COLOR: "0" },
  });
  expect(stdout).toMatch(/^0 start\n.*\nverified$/s);
});
