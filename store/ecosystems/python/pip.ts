import { existsSync } from "node:fs";
import { dirname, join, relative } from "node:path";
import { askGit } from "../../git/git.ts";
import { ANY, captures, glob, textAt } from "../disk.ts";
import type { Ecosystem, Provision } from "../ecosystem.ts";
import type { Project } from "../project.ts";
import { keepLines, urlsIn } from "../settings.ts";
import type { PackageClients, User } from "../user.ts";
import {
  copyVenv,
  editableSources,
  linkSite,
  pointersIn,
  PYTHON_MARKERS,
  sitesIn,
  userSiteFor,
  venvsIn,
} from "./installed.ts";

const HARMLESS =
  /^((extra[-_])?index[-_]url|trusted[-_]host|find[-_]links|no[-_]index|timeout|cert|break[-_]system[-_]packages)$/;
/** A list goes on over indented lines. */
const FIND_LINKS = /^[ \t]*find[-_]links\s*[=:](.*(?:\n[ \t]+[^\s=]+$)*)/gm;

export const pip: Ecosystem = {
  markers: PYTHON_MARKERS,
  passes:
    /^(PYTHON(PATH|UTF8|HASHSEED|WARNINGS|DONTWRITEBYTECODE)|VIRTUAL_ENV|PIP_((EXTRA_)?INDEX_URL|TRUSTED_HOST|FIND_LINKS|NO_INDEX|CERT))$/,
  reads: /^(PIP_CONFIG_FILE|PYENV_ROOT)$/,
  inherited: ["pyproject.toml", "setup.cfg", "tox.ini", "pytest.ini", "conftest.py"],

  async provide(run, project, user) {
    const settings = settingsOf(user);
    for (const [place, text] of settings) run.write(place, text);
    run.set("PIP_DISABLE_PIP_VERSION_CHECK", "1");
    const wheels = [user.variables.PIP_FIND_LINKS, ...settings.flatMap(([, text]) => captures(text, FIND_LINKS))]
      .join(" ")
      .split(/\s+/);
    for (const folder of wheels.flatMap((path) => user.path(path.replace(/^file:\/\//, "")) ?? [])) run.show(folder);

    // Its interpreter may be on no PATH. One that came with the repository must not choose what is shown.
    for (const venv of venvsIn(project)) {
      const tracked = await askGit(project.root, ["ls-files", "--", `:(literal)${relative(project.root, venv)}`]);
      if (tracked.output === "") run.toolchain(join(venv, "bin"));
    }
    const active = user.named("VIRTUAL_ENV");
    if (active && !project.holds(active) && sitesIn(active).length > 0) run.putOnPath(copyVenv(run, active));
    for (const site of sitesIn(user.home(".local"))) linkSite(run, join(".local", site), user.home(".local", site));
    followEditableInstalls(run, project, user);
  },

  async registries(clients, _project, user) {
    const help = await clients.ask(["python3", "-m", "pip", "download", "--help"]);
    const main = captures(help.replace(/-\n\s+/g, "-"), /Package Index\s+\(default\s+(\S+?)\)/g);
    const extra = settingsOf(user).map(([, text]) => keepLines(text, /index[-_]url$/));
    return withFileHosts(clients, urlsIn([...main, ...extra, user.variables.PIP_EXTRA_INDEX_URL].join("\n")));
  },

  linked: (project) => venvsIn(project).flatMap(editableSources),
};

/** An index may keep its files on another host, which only its pages name. */
export async function withFileHosts(clients: PackageClients, indexes: string[]): Promise<string[]> {
  const pages = await Promise.all(indexes.map((url) => clients.get(`${url.replace(/\/$/, "")}/pip/`)));
  return [...indexes, ...pages.flatMap((page) => captures(page, /href="(https?:\/\/[^/"]+)[^"]*\.whl/g).slice(-1))];
}

/** Clean copies of the files that pip merges, by their places in the private home. */
function settingsOf(user: User): [place: string, text: string][] {
  const files = {
    ".pip/pip.conf": user.home(".pip/pip.conf"),
    ".config/pip/pip.conf":
      [user.native("config", "pip/pip.conf")].find(existsSync) ?? user.xdg("config", "pip/pip.conf"),
  };
  // A file that is named takes the place of both.
  const named = user.named("PIP_CONFIG_FILE");
  return Object.entries(named ? { ".config/pip/pip.conf": named } : files).map(([place, file]) => [
    place,
    keepLines(textAt(file), HARMLESS),
  ]);
}

/** `pip install -e .` with no virtual environment names the user's folder. The user site is searched first. */
function followEditableInstalls(run: Provision, project: Project, user: User): void {
  const versions = join(user.named("PYENV_ROOT") ?? user.home(".pyenv"), "versions");
  const prefixes = [...user.searchPath.map(dirname), ...glob(versions, ANY).map((name) => join(versions, name))];
  for (const site of [...new Set(prefixes)].flatMap((prefix) => sitesIn(prefix).map((path) => join(prefix, path)))) {
    if (project.holds(site)) continue;
    for (const { name, text } of pointersIn(site)) {
      if (text.includes(project.root)) run.write(join(userSiteFor(site), name), text);
    }
  }
}
