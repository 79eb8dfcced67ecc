import { createHash } from "node:crypto";
import { join } from "node:path";
import { glob } from "../disk.ts";
import type { Ecosystem } from "../ecosystem.ts";
import { readToml, valueAt } from "../settings.ts";
import type { User } from "../user.ts";
import { copyVenv, venvsIn } from "./installed.ts";

export const poetry: Ecosystem = {
  markers: /^pyproject\.toml$/,
  reads: /^POETRY_(CACHE_DIR|CONFIG_DIR|VIRTUALENVS_PATH)$/,

  async provide(run, project, user) {
    if (user.variables.VIRTUAL_ENV) return;
    const folder = project.lineage.find((each) => project.read(join(each, "pyproject.toml")) !== "");
    if (folder === undefined || venvsIn(project).includes(join(folder, ".venv"))) return;
    const venv = await venvOf(folder, user);
    if (venv !== undefined) copyVenv(run, venv);
  },
};

/** Poetry names an environment after a hash of its project's path, which a run's copy may not have. */
async function venvOf(folder: string, user: User): Promise<string | undefined> {
  const settings = await readToml(
    join(user.named("POETRY_CONFIG_DIR") ?? user.native("config", "pypoetry"), "config.toml"),
  );
  const cache = user.named("POETRY_CACHE_DIR") ?? user.path(settings["cache-dir"]) ?? user.native("cache", "pypoetry");
  const all =
    user.named("POETRY_VIRTUALENVS_PATH") ??
    user.path(valueAt(settings, "virtualenvs", "path")) ??
    join(cache, "virtualenvs");
  const hash = createHash("sha256").update(folder).digest("base64url").slice(0, 8);
  const names = glob(all, new RegExp(String.raw`-${hash}-py[\d.]+$`));
  const [first] = names;
  if (first === undefined) return undefined;
  const base = first.replace(/-py[\d.]+$/, "");
  const chosen = valueAt(await readToml(join(all, "envs.toml")), base, "minor");
  return join(all, names.find((name) => name === `${base}-py${String(chosen)}`) ?? first);
}
