import { existsSync, readFileSync } from "node:fs";
import { join } from "node:path";
import { execa } from "execa";
import { obtainProgram } from "../../client/stack/programs/find.ts";
import { condaSources, pathDirectories } from "../../client/stack/programs/sources.ts";
import { readSettings } from "../../store/settings/settings.ts";
import { CHECKOUT } from "./installed.ts";
import { scratch } from "./shared-stack.ts";

const { cacheDirectory } = readSettings(process.env);
const compose = await obtainProgram(
  {
    title: "Docker Compose",
    cacheName: "docker-compose",
    directories: [
      ...pathDirectories(),
      "/usr/libexec/docker/cli-plugins",
      join(cacheDirectory, "programs/docker-compose"),
    ],
    inspect: async (directory) => [join(directory, "docker-compose")].find((path) => existsSync(path)),
    sources: condaSources("docker-compose>=2.24"),
    cure: "Put docker-compose 2.24 or later on the PATH, or micromamba to have it fetched.",
  },
  { cacheDirectory, onProgress() {} },
);

/** The Compose file as Compose reads it, with every profile. On a copy, away from any .env in the checkout. */
export function composeConfig(env, files = {}) {
  const cwd = scratch({ ...files, "docker-compose.yml": readFileSync(join(CHECKOUT, "docker-compose.yml")) });
  return execa(compose, ["--profile", "*", "config", "--format", "json"], {
    cwd,
    env,
    extendEnv: false,
    reject: false,
  });
}
