import { join } from "node:path";
import { AGENT_ID, HOME } from "../../../core/sandbox/environment.ts";
import { ANY, captures, entriesOf, glob, textAt } from "../disk.ts";
import type { Ecosystem } from "../ecosystem.ts";
import { keepLines, lineValue, urlsIn } from "../settings.ts";
import type { User } from "../user.ts";

// Node, and the two clients that come with it.

export const node: Ecosystem = {
  markers: /^package\.json$/,
  passes: /^NODE_PATH$/,
  reads: /^NODE_OPTIONS$/,
  caches: [".cache/jest", ".cache/node-compile-cache"],

  provide(run, _project, user) {
    // Editors add a preload of their own, which the sandbox cannot read.
    const flags = user.variables.NODE_OPTIONS?.match(/--(max-[\w-]+=\d+|(experimental|no|openssl)-[\w-]+(?=\s|$))/g);
    for (const flag of flags ?? []) run.set("NODE_OPTIONS", flag);
    run.keepFromTmp("node-compile-cache", ".cache/node-compile-cache");
    for (const id of [AGENT_ID, process.getuid?.() ?? AGENT_ID])
      run.keepFromTmp(`jest_${id.toString(36)}`, ".cache/jest");
  },
};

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

const COREPACK_PLACE = ".local/share/corepack";

export const corepack: Ecosystem = {
  markers: /^package\.json$/,
  passes: /^COREPACK_(NPM_REGISTRY|INTEGRITY_KEYS|DEFAULT_TO_LATEST|ENABLE_(STRICT|PROJECT_SPEC|AUTO_PIN))$/,
  reads: /^COREPACK_HOME$/,
  missing: /Corepack is about to download|Error when performing the request to/,

  provide(run, _project, user) {
    const home = user.named("COREPACK_HOME") ?? user.xdg("cache", "node/corepack");
    const managers = glob(home, /^v\d+$/, /^(npm|pnpm|yarn)$/, ANY);
    if (managers.length === 0) return;
    run.linkEntries(COREPACK_PLACE, home, managers);
    // Without it, corepack asks the registry for the newest version.
    run.write(`${COREPACK_PLACE}/lastKnownGood.json`, textAt(join(home, "lastKnownGood.json")));
    run.set("COREPACK_HOME", `${HOME}/${COREPACK_PLACE}`);
  },

  registries: (_clients, _project, user) => Promise.resolve(urlsIn(user.variables.COREPACK_NPM_REGISTRY ?? "")),
};
