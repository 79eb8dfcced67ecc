import { existsSync, realpathSync } from "node:fs";
import { dirname, join } from "node:path";
import { execa } from "execa";
import { fetchProgram } from "../../client/stack/programs/fetch.ts";
import { condaSources } from "../../client/stack/programs/sources.ts";
import { readSettings } from "../../store/settings/settings.ts";

/** conda-forge's packages, each with a program that it has. */
const PACKAGES = { gradle: "gradle", maven: "mvn", poetry: "poetry", uv: "uv", bun: "bun", mise: "mise", yarn: "yarn" };

/** From its makers: conda-forge's is too old for a sandbox that hides the parent folders. */
const BUN = {
  name: "npm",
  async install(directory) {
    const name = `@oven/bun-${process.platform}-${process.arch.replace("arm64", "aarch64")}`;
    await execa`npm install --ignore-scripts --prefix ${directory} ${name}@1.5.0`;
    return join(directory, "node_modules", name, "bin");
  },
};

/** The `bin` of a package, which is fetched once. */
async function binOf(name: keyof typeof PACKAGES): Promise<string> {
  const wanted = {
    title: name,
    cacheName: name === "bun" ? "bun-1-5" : name,
    directories: [],
    inspect: async (directory) => (existsSync(join(directory, PACKAGES[name])) ? realpathSync(directory) : undefined),
    sources: name === "bun" ? [BUN] : condaSources(name),
    cure: "Install micromamba.",
  };
  // No sandbox may read Drover's own cache.
  const cacheDirectory = `${readSettings(process.env).cacheDirectory}-tests`;
  return fetchProgram(wanted, { cacheDirectory, onProgress: () => {} });
}

/** The `bin` of each tool that these tests need. A repeat as another user is handed them. */
export async function findTools(): Promise<Record<string, string>> {
  if (process.env.DROVER_TEST_TOOLS) return JSON.parse(process.env.DROVER_TEST_TOOLS);
  const tools = {
    node: dirname(process.execPath),
    go: join((await execa`go env GOROOT`).stdout, "bin"),
    cargo: join((await execa`rustc --print sysroot`).stdout, "bin"),
  };
  for (const name of Object.keys(PACKAGES)) tools[name] = await binOf(name);
  return tools;
}
