import { join } from "node:path";
import { captures, entriesOf, textAt } from "../disk.ts";
import type { Ecosystem } from "../ecosystem.ts";
import { keepLines, lineValue, urlsIn } from "../settings.ts";
import type { User } from "../user.ts";

const HARMLESS =
  /^((@[^:]+:)?registry|strict-ssl|ca|audit|fund|ignore-scripts|legacy-peer-deps|engine-strict|save-(exact|prefix)|package-lock|omit-lockfile-registry-resolved|install-(links|strategy)|prefer-offline|min(imum)?-release-age|node-linker|shamefully-hoist|auto-install-peers|strict-peer-dependencies)$/;

export const npm: Ecosystem = {
  markers: /^package\.json$/,
  passes: /^npm_config_registry$/i,
  reads: /^npm_config_(cache|userconfig)$/i,
  inherited: ["package.json", "node_modules"],
  missing: /\bENOTCACHED\b/,

  provide(run, project, user) {
    const settings = npmrcOf(user);
    run.write(".npmrc", keepLines(settings, HARMLESS));
    const cache = setting(user, "cache") ?? user.path(lineValue(settings, "cache")) ?? user.home(".npm");
    // npm finds a locked package by its hash alone, so the index, whose keys are URLs, can stay out.
    const hashes = captures(project.readAll(/^(package-lock|npm-shrinkwrap)\.json$/), /"sha512-([\w+/=]+)"/g);
    const paths = hashes.map((hash) =>
      Buffer.from(hash, "base64")
        .toString("hex")
        .replace(/^(..)(..)/, "sha512/$1/$2/"),
    );
    run.linkEntries(".npm/_cacache/content-v2", join(cache, "_cacache/content-v2"), paths);
  },

  async registries(clients, _project, user) {
    const scoped = keepLines(npmrcOf(user), /:registry$/);
    return urlsIn(`${await clients.ask(["npm", "config", "get", "registry"])}\n${scoped}`);
  },

  linked: (project) => project.find(/^node_modules$/).flatMap(linkedPackages),
};

export function npmrcOf(user: User): string {
  return textAt(setting(user, "userconfig") ?? user.home(".npmrc"));
}

function setting(user: User, name: string): string | undefined {
  return user.named(`npm_config_${name}`) ?? user.named(`NPM_CONFIG_${name.toUpperCase()}`);
}

function linkedPackages(folder: string): string[] {
  return entriesOf(folder).flatMap((entry) => {
    const path = join(folder, entry.name);
    return entry.isSymbolicLink() ? path : entry.name.startsWith("@") ? linkedPackages(path) : [];
  });
}
