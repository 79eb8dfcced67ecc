import { dirname, join } from "node:path";
import { ANY, glob } from "../disk.ts";
import type { Ecosystem } from "../ecosystem.ts";

/** Where users keep an environment's variables, and the addresses of their private channels. */
const PRIVATE = ["etc/conda/activate.d", "conda-meta/state", ".condarc", "pkgs/urls", "pkgs/urls.txt"];

/** An installation on PATH is shown whole, with the environments in it. */
export const conda: Ecosystem = {
  passes: /^CONDA_(PREFIX|DEFAULT_ENV)$/,

  provide(run, _project, user) {
    const prefixes = user.searchPath.map(dirname).filter((prefix) => glob(prefix, "conda-meta").length > 0);
    for (const prefix of new Set(prefixes)) {
      for (const environment of ["", ...glob(prefix, "envs", ANY)])
        for (const path of PRIVATE) run.hide(join(prefix, environment, path));
    }
  },
};
