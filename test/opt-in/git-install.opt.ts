import { pathToFileURL } from "node:url";
import { execa } from "execa";
import { CHECKOUT, expectInstallWorks } from "../support/installed.ts";

test("the last commit, installed from a git URL, builds itself and runs the demo", async () => {
  const { stdout: commit } = await execa("git", ["rev-parse", "HEAD"], { cwd: CHECKOUT });
  await expectInstallWorks("--allow-git=root", `git+${pathToFileURL(CHECKOUT).href.replace(/\/$/, "")}#${commit}`);
}, 900_000);
