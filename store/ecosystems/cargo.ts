import { existsSync } from "node:fs";
import { dirname, join } from "node:path";
import { HOME } from "../../core/sandbox/environment.ts";
import { ANY, captures, glob, namesIn, textAt } from "./disk.ts";
import type { Ecosystem, Provision } from "./ecosystem.ts";
import type { Project } from "./project.ts";
import { cleanToml, hasSecretUrl, keepKeys, mayHoldCredential, readToml, urlsIn, withCleanUrls } from "./settings.ts";
import type { User } from "./user.ts";

const MANIFEST = /^Cargo\.toml$/;
const SOURCES = /^(source\.[^.]+\.(replace-with|registry|git)|registries\.[^.]+\.(index|protocol))$/;
/** Not `target-dir`, `rustc-wrapper` or `env`, which lead to the user's other files or hold their secrets. */
const HARMLESS = new RegExp(
  String.raw`${SOURCES.source}|^(alias|profile|resolver|unstable)\.|^(build|target\..+)\.(jobs|target|incremental|linker|rust(doc)?flags)$|^registry\.default$|^net\.(retry|git-fetch-with-cli)$`,
);

export const cargo: Ecosystem = {
  markers: MANIFEST,
  passes: /^(RUST(DOC)?FLAGS|RUST_(BACKTRACE|MIN_STACK|TEST_THREADS)|CARGO_(INCREMENTAL|BUILD_JOBS|PROFILE_\w+))$/,
  reads: /^CARGO_HOME$/,
  inherited: [".cargo/config.toml", ".cargo/config", "Cargo.toml"],
  missing: /but --offline was specified|you're using offline mode|you are in the offline mode/,
  downloads: [".cargo/registry", ".cargo/git"],
  builds: { manifest: MANIFEST, folders: ["target"], programs: /\bcargo\b/ },

  async provide(run, project, user) {
    const { home, file } = placesOf(user);
    const settings = await readToml(file);
    const clean = await cleanToml(settings, HARMLESS);
    run.write(".cargo/config.toml", clean);
    linkCrates(run, project, home);
    const hasSecretIndex = cleanIndexes(run, home);
    for (const path of glob(home, "git", "db", ANY, "FETCH_HEAD"))
      if (hasSecretUrl(textAt(join(home, path)))) run.hide(join(home, path));
    run.set("CARGO_NET_OFFLINE", "true", "offline");
    // Cargo builds every dependency again when its home moves, so one that will do as it is stays where it is.
    const willDo = !hasSecretIndex && clean === (await cleanToml(settings, ANY)) && !mayHoldCredential(textAt(file));
    if (willDo && existsSync(join(home, "registry"))) {
      for (const path of [file, join(home, "registry"), join(home, "git")]) run.show(path);
      run.set("CARGO_HOME", home, "offline");
    }
    // It does not notice that the project has moved, though tests hold its path. A wrapper's path is in their hashes.
    run.write(".cargo/rustc-wrapper", '#!/bin/sh\nexec "$@"\n', 0o755);
    run.set("RUSTC_WORKSPACE_WRAPPER", `${HOME}/.cargo/rustc-wrapper`, "relocated");
  },

  /** Cargo cannot be asked, but it names its copy of each index after the host, and that says where crates are. */
  async registries(_clients, _project, user) {
    const { home, file } = placesOf(user);
    const indexes = join(home, "registry/index");
    const used = glob(indexes, ANY, "config.json").flatMap((path) => [
      `https://${dirname(path).replace(/-[\da-f]+$/, "")}`,
      ...captures(textAt(join(indexes, path)), /"dl"\s*:\s*"([^"]+)"/g),
    ]);
    const named = urlsIn(JSON.stringify(keepKeys(await readToml(file), SOURCES) ?? {}));
    return [...named, ...used].map((url) => url.replace(/^\w+\+/, ""));
  },

  linked: (project) => project.pathsIn(MANIFEST, /\bpath\s*=\s*["']((?:\.\.|\/)[^"']*)/g),
};

function placesOf(user: User): { home: string; file: string } {
  const home = user.named("CARGO_HOME") ?? user.home(".cargo");
  return { home, file: join(home, existsSync(join(home, "config")) ? "config" : "config.toml") };
}

/** An index may put the user's token in the address of its crates. Says whether one has. */
function cleanIndexes(run: Provision, home: string): boolean {
  const files = glob(home, "registry", "index", ANY, "config.json").filter((path) =>
    hasSecretUrl(textAt(join(home, path))),
  );
  for (const path of files) {
    run.hide(join(home, path));
    run.write(join(".cargo", path), withCleanUrls(textAt(join(home, path))));
  }
  return files.length > 0;
}

function linkCrates(run: Provision, project: Project, home: string): void {
  const lock = project.readAll(/^Cargo\.lock$/);
  const crates = [...lock.matchAll(/^name = "([\w-]+)"\s+version = "([\w.+-]+)"\s+source/gm)];
  const paths = namesIn(join(home, "registry/index")).flatMap((registry) => [
    `index/${registry}/config.json`,
    ...crates.flatMap(([, name = "", version]) => [
      `index/${registry}/.cache/${indexPathOf(name.toLowerCase())}`,
      `cache/${registry}/${name}-${version}.crate`,
      `src/${registry}/${name}-${version}`,
    ]),
  ]);
  run.linkEntries(".cargo/registry", join(home, "registry"), paths);
  if (!lock.includes('source = "git+')) return;
  const git = join(home, "git");
  run.linkEntries(".cargo/git", git, [...glob(git, "db", ANY), ...glob(git, "checkouts", ANY, ANY)]);
}

function indexPathOf(name: string): string {
  if (name.length > 3) return `${name.slice(0, 2)}/${name.slice(2, 4)}/${name}`;
  return name.length === 3 ? `3/${name[0]}/${name}` : `${name.length}/${name}`;
}
