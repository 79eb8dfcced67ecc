import { basename, join } from "node:path";
import { HOME } from "../../../core/environment.ts";
import { urlsIn } from "../credentials.ts";
import { ANY, captures, glob, namesIn, realPathOf } from "../disk.ts";
import type { Ecosystem } from "../ecosystem.ts";
import type { Project } from "../project.ts";
import type { Provision } from "../provision.ts";
import { cleanToml, readToml } from "../settings.ts";
import type { User } from "../user.ts";
import { normalName, PYTHON_MARKERS, venvsIn } from "./installed.ts";
import { withFileHosts } from "./pip.ts";

const PLACE = ".cache/uv";
const INDEXES = /^((pip\.)?(extra-)?index-url|index\.(name|url|default|explicit))$/;
const HARMLESS = new RegExp(
  `${INDEXES.source}|^(native-tls|system-certs|python-preference|exclude-newer|index-strategy)$`,
);
/** What the usual build back ends need. No lock file lists them. */
const FOR_BUILDS =
  "editables packaging pathspec pluggy setuptools setuptools-scm tomlkit trove-classifiers wheel".split(" ");

export const uv: Ecosystem = {
  markers: PYTHON_MARKERS,
  passes: /^UV_(DEFAULT_INDEX|INDEX|(EXTRA_)?INDEX_URL|NATIVE_TLS|SYSTEM_CERTS|PYTHON|FROZEN|LOCKED|EXCLUDE_NEWER)$/,
  reads: /^UV_(CACHE_DIR|PYTHON_INSTALL_DIR)$/,
  inherited: ["uv.toml"],
  missing: /network (connectivity is|was) disabled/i,

  async provide(run, project, user) {
    if (!user.hasProgram("uv")) return;
    const settings = await settingsOf(user);
    run.write(".config/uv/uv.toml", await cleanToml(settings, HARMLESS));
    const pythons = user.named("UV_PYTHON_INSTALL_DIR") ?? user.xdg("data", "uv/python");
    run.farm(".local/share/uv/python", pythons, glob(pythons, /^[^.]/));
    linkCache(run, project, user.named("UV_CACHE_DIR") ?? user.path(settings["cache-dir"]) ?? user.xdg("cache", "uv"));
    run.set("UV_CACHE_DIR", `${HOME}/${PLACE}`);
    run.set("UV_LINK_MODE", "copy");
    run.set("UV_OFFLINE", "1", "offline");
    if (venvsIn(project).length === 0) return;
    // uv builds a project again when its manifest's change time differs, as that of every copy does.
    run.set("UV_NO_SYNC", "1");
    if (project.find(/^uv\.lock$/).length > 0)
      run.note("`uv run` and `uv add` leave .venv as it is here. After you change a dependency, run `uv sync`.");
  },

  async registries(clients, _project, user) {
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

/** The cache has a folder for each index: one for the default, and `index/HASH` for any other. */
function linkCache(run: Provision, project: Project, cache: string): void {
  const locked = captures(project.readAll(/^uv\.lock$/), /^name = "(.+)"/gm);
  const named = project.readAll(/^(pyproject\.toml|requirements.*\.txt)$/).match(/[\w.-]+/g) ?? [];
  const wanted = new Set([...locked, ...named, ...FOR_BUILDS].map(normalName));
  const entries = (bucket: RegExp) =>
    [...glob(cache, bucket, "pypi", ANY), ...glob(cache, bucket, "index", ANY, ANY)].filter((path) =>
      wanted.has(basename(path, ".rkyv")),
    );
  const wheels = entries(/^wheels-v/).flatMap((folder) =>
    namesIn(join(cache, folder)).map((name) => join(folder, name)),
  );
  const real = realPathOf(cache) ?? cache;
  const archives = wheels.flatMap(
    (path) => /^\/(archive-v\d+\/[^/]+)$/.exec(realPathOf(join(cache, path))?.slice(real.length) ?? "")?.[1] ?? [],
  );
  run.farm(PLACE, cache, [...entries(/^simple-v/), ...wheels.filter((path) => !path.endsWith(".lock")), ...archives]);
  // These clones keep the URLs that they were fetched from.
  for (const name of glob(cache, /^git-v/)) run.hide(join(cache, name));
}
