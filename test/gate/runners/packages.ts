import { join } from "node:path";
import { npmInstall } from "../../support/installed.ts";
import { scratch } from "../../support/shared-stack.ts";

/** A new `node_modules` with these packages. */
export async function installed(...packages: string[]): Promise<string> {
  const folder = scratch({ "package.json": "{}" });
  await npmInstall(folder, "--ignore-scripts", ...packages);
  return join(folder, "node_modules");
}
