import { join } from "node:path";
import { fileURLToPath } from "node:url";
import { execa } from "execa";
import { inspectorOrigin } from "../../store/settings/addresses.ts";
import { scratch } from "./shared-stack.ts";

export const CHECKOUT = fileURLToPath(new URL("../..", import.meta.url));

export function npmInstall(cwd: string, ...args: string[]) {
  return execa("npm", ["install", "--prefer-offline", "--no-audit", "--no-fund", ...args], { cwd });
}

/** Installs Drover in a new project outside the checkout, and uses its command and its SDK on a home of its own. */
export async function expectInstallWorks(...installArgs: string[]) {
  const project = scratch({ "package.json": '{ "private": true, "type": "module" }' });
  await npmInstall(project, ...installArgs);
  const home = join(scratch(), "home");
  const inProject = execa({ cwd: project, env: { DROVER_HOME: home, TMPDIR: scratch() } });
  const drover = join(project, "node_modules/.bin/drover");
  try {
    const { stdout } = await inProject`${drover} demo`;
    expect(stdout).toMatch(/model in this demo is scripted.*rejected.*^verified.*fork.*^verified/ms);
    const program = `
      import { connect } from "drover";
      const drover = await connect();
      console.log((await drover.list()).map(({ status }) => status).join());
      await drover.close();`;
    expect((await inProject`node --input-type=module -e ${program}`).stdout).toBe("verified,verified");
    // The inspector reads all of its page's files as it starts.
    expect(await (await fetch(inspectorOrigin(home)!)).text()).toContain("/assets/main.js");
  } finally {
    await inProject`${drover} down`;
  }
  expect(JSON.parse((await inProject`${drover} status --json`).stdout).running).toBe(false);
}
