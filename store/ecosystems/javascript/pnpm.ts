import { join } from "node:path";
import { CANONICAL_HOME, HOME } from "../../../core/sandbox/environment.ts";
import { ANY, glob, textAt } from "../disk.ts";
import type { Ecosystem } from "../ecosystem.ts";
import { cleanYaml, lineValue, readYaml, urlsIn, valueAt } from "../settings.ts";
import { npmrcOf } from "./node.ts";

const PLACE = ".local/share/pnpm";
const STORE = `${PLACE}/store`;

export const pnpm: Ecosystem = {
  markers: /^pnpm-(lock|workspace)\.yaml$/,
  passes: /^pnpm_config_registry$/i,
  reads: /^PNPM_HOME$/,
  inherited: ["pnpm-workspace.yaml"],
  missing: /ERR_PNPM_NO_OFFLINE_(META|TARBALL)/,

  async provide(run, project, user) {
    const home = user.named("PNPM_HOME") ?? user.native("data", "pnpm");
    const settings = await readYaml(user.xdg("config", "pnpm/config.yaml"));
    const lines = `${textAt(user.xdg("config", "pnpm/rc"))}\n${npmrcOf(user)}`;
    const store = user.path(valueAt(settings, "storeDir") ?? lineValue(lines, "store-dir")) ?? join(home, "store");
    // With a global virtual store, node_modules holds only links into it.
    for (const path of glob(store, ANY, "links")) run.show(join(store, path));
    // These are the versions of itself that pnpm has fetched for a `packageManager` field.
    run.linkEntries(PLACE, home, glob(home, ".tools", ANY, ANY));
    run.set("PNPM_HOME", `${HOME}/${PLACE}`);
    run.write(".config/pnpm/config.yaml", await cleanYaml(settings, /^(registry|registries\..+|minimumReleaseAge)$/));

    // pnpm adds to a node_modules only from the store that filled it, and the user's cannot be written.
    run.write(".config/pnpm/rc", `store-dir=~/${STORE}\n`);
    run.set("pnpm_config_store_dir", `${HOME}/${STORE}`);
    for (const file of project.find(/^node_modules$/).map((folder) => join(folder, ".modules.yaml"))) {
      const moved = project
        .read(file)
        .replace(/^(\s*"?storeDir"?: "?)\/.*(?=\/v\d+"?,?$)/m, `$1${CANONICAL_HOME}/${STORE}`);
      if (moved !== "") run.rewrite(file, moved);
    }
    // The move would count as a reason to install everything again before a script.
    run.set("pnpm_config_verify_deps_before_run", "false");
  },

  registries: async (clients) => urlsIn(await clients.ask(["pnpm", "config", "get", "registry"])),
};
