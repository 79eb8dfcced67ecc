import { existsSync, readFileSync } from "node:fs";
import { basename, join } from "node:path";
import { HOME } from "../../../core/sandbox/environment.ts";
import { ANY, byVersion, captures, glob, realPathOf } from "../disk.ts";
import type { Ecosystem, Provision } from "../ecosystem.ts";
import type { Project } from "../project.ts";
import { cleanToml, readToml, urlsIn } from "../settings.ts";
import type { User } from "../user.ts";
import { normalName, PYTHON_MARKERS, venvsIn } from "./installed.ts";
import { withFileHosts } from "./pip.ts";

const LOCK = /^uv\.lock$/;
const PLACE = ".cache/uv";
const INDEXES = /^((pip\.)?(extra-)?index-url|index\.(name|url|default|explicit))$/;
const HARMLESS = new RegExp(
  `${INDEXES.source}|^(native-tls|system-certs|python-preference|exclude-newer|index-strategy)$`,
);
/** What the usual build back ends need. No lock file lists them. */
const FOR_BUILDS =
  "editables packaging pathspec pluggy setuptools setuptools-scm tomlkit trove-classifiers wheel".split(" ");

const WRAPPERS = ".local/libexec/drover";

export const uv: Ecosystem = {
  markers: PYTHON_MARKERS,
  passes: /^UV_(DEFAULT_INDEX|INDEX|(EXTRA_)?INDEX_URL|NATIVE_TLS|SYSTEM_CERTS|PYTHON|FROZEN|LOCKED|EXCLUDE_NEWER)$/,
  reads: /^UV_(CACHE_DIR|PYTHON_INSTALL_DIR)$/,
  inherited: ["uv.toml"],
  missing: /network (connectivity is|was) disabled/i,

  async provide(run, project, user) {
    const folder = user.searchPath.find((each) => existsSync(join(each, "uv")));
    if (folder === undefined) return;
    const settings = await settingsOf(user);
    run.write(".config/uv/uv.toml", await cleanToml(settings, HARMLESS));
    const pythons = user.named("UV_PYTHON_INSTALL_DIR") ?? user.xdg("data", "uv/python");
    run.linkEntries(".local/share/uv/python", pythons, glob(pythons, /^[^.]/));
    const isLocked = project.find(LOCK).length > 0;
    const cache = user.named("UV_CACHE_DIR") ?? user.path(settings["cache-dir"]) ?? user.xdg("cache", "uv");
    if (isLocked) linkCache(run, project, cache);
    run.write(`${WRAPPERS}/uv`, readFileSync(new URL("uv-wrapper.sh", import.meta.url), "utf8"), 0o755);
    run.putOnPath(`${HOME}/${WRAPPERS}`);
    run.set("DROVER_UV", join(folder, "uv"));
    run.set("UV_CACHE_DIR", `${HOME}/${PLACE}`);
    run.set("UV_LINK_MODE", "copy");
    run.set("UV_OFFLINE", "1", "offline");
    if (venvsIn(project).length === 0) return;
    // uv builds a project again when its manifest's change time differs, as that of every copy does.
    run.set("UV_NO_SYNC", "1");
    if (isLocked)
      run.note("`uv run` and `uv add` leave .venv as it is here. After you change a dependency, run `uv sync`.");
  },

  async registries(clients, project, user) {
    const madeVenv = venvsIn(project).some((venv) => /^uv = /m.test(project.read(join(venv, "pyvenv.cfg"))));
    if (!madeVenv && project.find(LOCK).length === 0) return [];
    const named = ["UV_DEFAULT_INDEX", "UV_INDEX", "UV_INDEX_URL", "UV_EXTRA_INDEX_URL"].map(
      (name) => user.variables[name],
    );
    const written = await cleanToml(await settingsOf(user), INDEXES);
    // Its default may differ from pip's, and only its help names that.
    const help = /--default-index[^]*?(https:\/\/[^\s>)]+)/.exec(await clients.ask(["uv", "lock", "--help"]))?.[1];
    const isReplaced = Boolean(named[0] ?? named[2]) || /^(index-url|default = true)/m.test(written);
    return withFileHosts(clients, urlsIn([...named, written, isReplaced ? "" : help].join("\n")));
  },
};

function settingsOf(user: User): Promise<Record<string, unknown>> {
  return readToml(user.xdg("config", "uv/uv.toml"));
}

/** The wheels that uv would take from its cache: the locked ones, and those for builds. */
function linkCache(run: Provision, project: Project, cache: string): void {
  const lock = [...project.readAll(LOCK).matchAll(/^name = "(.+)"\s+version = "(.+)"/gm)];
  const locked = new Map(lock.map(([, name = "", version = ""]) => [name, version]));
  const backEnds = captures(project.readAll(/^pyproject\.toml$/), /^requires\s*=\s*(\[[^]*?\])\s*$/gm).join();
  const forBuilds = [...captures(backEnds, /["']([\w.-]+)/g).map(normalName), ...FOR_BUILDS];
  const wanted = new Set([...locked.keys(), ...forBuilds]);
  // One index is the default, and each other has a folder named by its hash.
  const entries = (bucket: RegExp) =>
    [...glob(cache, bucket, "pypi", ANY), ...glob(cache, bucket, "index", ANY, ANY)].filter((path) =>
      wanted.has(basename(path, ".rkyv")),
    );
  const wheels = entries(/^wheels-v/).flatMap((folder) => {
    const all = glob(join(cache, folder), /(?<!\.lock)$/).sort(byVersion);
    const newest = forBuilds.includes(basename(folder)) && all.at(-1)?.split("-")[0];
    const isWanted = (name: string) => [newest, locked.get(basename(folder))].includes(name.split("-")[0]);
    return all.filter(isWanted).map((name) => join(folder, name));
  });
  const unpacked = wheels.flatMap(
    (path) => /archive-v\d+\/[^/]+$/.exec(realPathOf(join(cache, path)) ?? "")?.[0] ?? [],
  );
  run.linkEntries(PLACE, cache, [...entries(/^simple-v/), ...wheels, ...unpacked]);
  // These clones keep the URLs that they were fetched from.
  for (const name of glob(cache, /^git-v/)) run.hide(join(cache, name));
}
