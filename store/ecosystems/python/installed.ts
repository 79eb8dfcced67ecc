import { readlinkSync } from "node:fs";
import { basename, dirname, isAbsolute, join } from "node:path";
import { orUndefined } from "../../../core/errors.ts";
import { CANONICAL_HOME, HOME } from "../../../core/sandbox/environment.ts";
import { ANY, captures, glob, namesIn, textAt } from "../disk.ts";
import type { Provision } from "../ecosystem.ts";
import type { Project } from "../project.ts";

/** The files by which an editable install leads to its source. */
const POINTER = /\.(pth|egg-link)$|^_.*editable.*\.py$/;
const VENV = ".venv";
/** Users export a project's keys in these scripts. */
const ACTIVATION = /^(pre|post)?(de)?activate(\.\w+)?$/i;
/** Larger programs are compiled, and name no interpreter. */
const MAX_SCRIPT_LENGTH = 20_000;

export const PYTHON_MARKERS =
  /^(pyproject\.toml|setup\.(py|cfg)|requirements.*\.txt|Pipfile|(tox|pytest)\.ini|.*\.py)$/;

/** The folders of packages under a prefix, relative to it. */
export function sitesIn(prefix: string): string[] {
  return glob(prefix, "lib", /^(python|pypy)/, /^(site|dist)-packages$/);
}

export function venvsIn(project: Project): string[] {
  return project.find(/^\.?(venv|env|virtualenv)/).filter((folder) => project.read(join(folder, "pyvenv.cfg")) !== "");
}

export function pointersIn(site: string): { name: string; text: string }[] {
  return glob(site, POINTER).map((name) => ({ name, text: textAt(join(site, name)) }));
}

/** The folders that the editable installs under a prefix lead to. */
export function editableSources(prefix: string): string[] {
  return sitesIn(prefix)
    .flatMap((site) => pointersIn(join(prefix, site)))
    .flatMap(({ name, text }) => (name.endsWith(".py") ? captures(text, /['"](\/[^'"]+)['"]/g) : text.split(/\r?\n/)))
    .filter((path) => isAbsolute(path));
}

/** Links to the packages, and copies of the pointers, which a back end that moves the project then translates. */
export function linkSite(run: Provision, place: string, site: string): void {
  run.linkEntries(place, site, glob(site, /^(?!__pycache__$)/));
  for (const { name, text } of pointersIn(site)) run.write(join(place, name), text);
}

/** Gives the run a virtual environment of its own, with all that one outside the project has. Returns its `bin`. */
export function copyVenv(run: Provision, venv: string): string {
  const bin = join(venv, "bin");
  run.toolchain(bin);
  run.write(`${VENV}/pyvenv.cfg`, textAt(join(venv, "pyvenv.cfg")));
  for (const site of sitesIn(venv)) linkSite(run, join(VENV, site), join(venv, site));
  if (namesIn(venv).includes("lib64")) run.link(`${VENV}/lib64`, "lib");
  for (const name of glob(bin, ANY)) {
    const [path, place] = [join(bin, name), join(VENV, "bin", name)];
    if (ACTIVATION.test(name)) {
      run.hide(path);
      continue;
    }
    const target = orUndefined(() => readlinkSync(path));
    const script = target === undefined ? textAt(path, MAX_SCRIPT_LENGTH) : "";
    if (script.includes(venv)) run.write(place, script.replaceAll(venv, join(CANONICAL_HOME, VENV)), 0o755);
    else run.link(place, target ?? path);
  }
  run.write(`${VENV}/bin/activate`, `export VIRTUAL_ENV="$HOME/${VENV}" PATH="$HOME/${VENV}/bin:$PATH"\n`);
  run.reset("VIRTUAL_ENV", `${HOME}/${VENV}`);
  return `${HOME}/${VENV}/bin`;
}

/** `lib/python3.12/site-packages` for either name that a system gives that folder. */
export function userSiteFor(site: string): string {
  return join(".local/lib", basename(dirname(site)), "site-packages");
}

/** As indexes spell it. */
export function normalName(name: string): string {
  return name.toLowerCase().replace(/[-_.]+/g, "-");
}
