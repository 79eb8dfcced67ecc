import { join } from "node:path";
import { HOME, PROXY_PORT } from "../../../core/sandbox/environment.ts";
import { captures, namesIn, textAt } from "../disk.ts";
import type { Ecosystem, Provision } from "../ecosystem.ts";
import { cleanYaml, keepLines, lineValue, readYaml, urlsIn, valueAt } from "../settings.ts";
import type { User } from "../user.ts";

const LOCK = /^yarn\.lock$/;
const HARMLESS =
  /^((npmScopes\.[^.]+\.)?npmRegistryServer|unsafeHttpWhitelist|nodeLinker|enable(GlobalCache|Scripts)|compressionLevel)$/;

export const yarn: Ecosystem = {
  markers: LOCK,
  passes: /^YARN_(REGISTRY|NPM_REGISTRY_SERVER)$/,
  reads: /^YARN_(CACHE|GLOBAL)_FOLDER$/,
  inherited: [".yarnrc", ".yarnrc.yml", ".npmrc"],
  missing: /Can't make a request in offline mode/,

  async provide(run, project, user) {
    const lock = project.readAll(LOCK);
    if (lock.includes("__metadata:")) await provideModern(run, lock, user);
    else provideClassic(run, lock, user);
  },

  async registries(clients, _project, user) {
    const asked = await Promise.all(
      ["registry", "npmRegistryServer"].map((key) => clients.ask(["yarn", "config", "get", key])),
    );
    const written = await cleanYaml(await readYaml(user.home(".yarnrc.yml")), HARMLESS);
    return urlsIn([...asked, written].join("\n"));
  },
};

function provideClassic(run: Provision, lock: string, user: User): void {
  const settings = textAt(user.home(".yarnrc"));
  run.write(".yarnrc", keepLines(settings, /^((@[^:]+:)?registry|strict-ssl|ignore-engines)$/));
  const usual = process.platform === "darwin" ? user.native("cache", "Yarn") : user.xdg("cache", "yarn");
  const cache = join(user.named("YARN_CACHE_FOLDER") ?? user.path(lineValue(settings, "cache-folder")) ?? usual, "v6");
  const names = new Set(captures(lock, /^"?(@?[^@\s"]+)@/gm).map((name) => name.replace("/", "-")));
  const isLocked = (entry: string) => names.has(/^npm-(.+?)-\d+\.\d+\.\d+/.exec(entry)?.[1] ?? "");
  run.linkEntries(".cache/yarn/v6", cache, namesIn(cache).filter(isLocked));
  run.set("YARN_CACHE_FOLDER", `${HOME}/.cache/yarn`);
}

/** With Plug'n'Play the archives in the global cache are the installation. */
async function provideModern(run: Provision, lock: string, user: User): Promise<void> {
  const settings = await readYaml(user.home(".yarnrc.yml"));
  run.write(".yarnrc.yml", await cleanYaml(settings, HARMLESS));
  const usual = user.named("XDG_DATA_HOME") ? user.xdg("data", "yarn/berry") : user.home(".yarn/berry");
  const cache = join(
    user.named("YARN_GLOBAL_FOLDER") ?? user.path(valueAt(settings, "globalFolder")) ?? usual,
    "cache",
  );
  const names = new Set(captures(lock, /^ {2}resolution: "(@?[^@]+)@/gm).map((name) => name.replace("/", "-")));
  const isLocked = (entry: string) => names.has(/^(.+?)-(npm|patch|https?|file)-/.exec(entry)?.[1] ?? "");
  run.linkEntries(".yarn/berry/cache", cache, namesIn(cache).filter(isLocked));
  run.set("YARN_ENABLE_TELEMETRY", "0");
  // It reads no proxy variable but its own.
  for (const name of ["YARN_HTTP_PROXY", "YARN_HTTPS_PROXY"]) run.set(name, `http://127.0.0.1:${PROXY_PORT}`);
}
