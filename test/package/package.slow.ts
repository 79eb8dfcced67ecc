import { cpSync, readFileSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import { execa } from "execa";
import { CHECKOUT, expectInstallWorks } from "../support/installed.ts";
import { scratch } from "../support/shared-stack.ts";

test("the packed tarball, installed with scripts off, runs the demo", async () => {
  // Some versions of npm run `prepare` even with --ignore-scripts, which would rebuild under the other tests.
  const { scripts: _, ...manifest } = JSON.parse(readFileSync(join(CHECKOUT, "package.json"), "utf8"));
  const copy = scratch();
  writeFileSync(join(copy, "package.json"), JSON.stringify(manifest));
  const shipped = manifest.files.filter((path) => !path.startsWith("!"));
  for (const path of shipped) cpSync(join(CHECKOUT, path), join(copy, path), { recursive: true });
  const { stdout } = await execa("npm", ["pack", "--json"], { cwd: copy });
  const [{ filename }] = Object.values(JSON.parse(stdout));
  await expectInstallWorks("--ignore-scripts", join(copy, filename));
}, 300_000);
