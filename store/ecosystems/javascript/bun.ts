import { join } from "node:path";
import { HOME } from "../../../core/sandbox/environment.ts";
import { ANY, captures, glob } from "../disk.ts";
import type { Ecosystem } from "../ecosystem.ts";
import { cleanToml, readToml, urlsIn, valueAt } from "../settings.ts";
import type { User } from "../user.ts";

const PLACE = ".bun/install/cache";
const REGISTRIES = /^install\.(registry|scopes\.[^.]+)(\.url)?$/;

export const bun: Ecosystem = {
  markers: /^(bun\.lockb?|bunfig\.toml)$/,
  passes: /^BUN_CONFIG_REGISTRY$/,
  reads: /^BUN_INSTALL(_CACHE_DIR)?$/,
  caches: [`${PLACE}/@t@`],

  async provide(run, project, user) {
    const settings = await settingsOf(user);
    run.write(".bunfig.toml", await cleanToml(settings, REGISTRIES));
    const cache =
      user.named("BUN_INSTALL_CACHE_DIR") ??
      user.path(valueAt(settings, "install", "cache", "dir")) ??
      join(user.named("BUN_INSTALL") ?? user.home(".bun"), "install/cache");
    const locked = new Set(captures(project.readAll(/^bun\.lock$/), /: \["(@?[^@"]+)@/g));
    const packages = [...glob(cache, /^[^@].*@/), ...glob(cache, /^@/, ANY)];
    const isLocked = (path: string) => locked.has(/^(@?[^@]+)@/.exec(path)?.[1] ?? "");
    run.linkEntries(PLACE, cache, packages.filter(isLocked));
    run.set("BUN_INSTALL_CACHE_DIR", `${HOME}/${PLACE}`);
  },

  registries: async (_clients, _project, user) =>
    urlsIn(`${user.variables.BUN_CONFIG_REGISTRY}\n${await cleanToml(await settingsOf(user), REGISTRIES)}`),
};

function settingsOf(user: User): Promise<unknown> {
  return readToml(join(user.named("XDG_CONFIG_HOME") ?? user.home(), ".bunfig.toml"));
}
