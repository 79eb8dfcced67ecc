import { join } from "node:path";
import { isWithin } from "../../core/paths.ts";
import { WORKSPACE } from "../../core/sandbox/environment.ts";
import { byVersion, glob, textAt } from "./disk.ts";
import type { Ecosystem, Provision } from "./ecosystem.ts";
import type { Project } from "./project.ts";
import { cleanToml, readToml, valueAt } from "./settings.ts";
import type { User } from "./user.ts";

// A pin inside the project is read by the shims themselves. One above it, or in the user's home, has to be brought.

const MAX_ALIASES = 5;

/** nvm has no shims: a shell that has not run `nvm use` has the default version. */
export const nvm: Ecosystem = {
  reads: /^NVM_DIR$/,

  provide(run, project, user) {
    const home = user.named("NVM_DIR") ?? user.home(".nvm");
    let pin = firstWord(project.readNearest(".nvmrc") || project.readInherited(".nvmrc"));
    if (pin === "") return;
    for (let step = 0; step < MAX_ALIASES && !pin.includes(".."); step++)
      pin = firstWord(textAt(join(home, "alias", pin))) || pin;
    const isPinned = (version: string) =>
      ["node", "stable"].includes(pin) || `${version}.`.startsWith(`v${pin.replace(/^v/, "")}.`);
    const folders = glob(join(home, "versions/node"), /^v/)
      .filter(isPinned)
      .sort(byVersion)
      .map((version) => join(home, "versions/node", version, "bin"));
    const folder = folders.find((each) => user.searchPath.includes(each)) ?? folders.at(-1);
    if (folder === undefined) return;
    run.toolchain(folder);
    run.putOnPath(folder);
  },
};

export const mise: Ecosystem = {
  passes: /^MISE_([A-Z]+_VERSION|ENV)$/,
  reads: /^MISE_(DATA_DIR|CONFIG_DIR|GLOBAL_CONFIG_FILE)$/,
  inherited: [".tool-versions", "mise.toml", ".mise.toml", ".config/mise/config.toml"],

  async provide(run, project, user) {
    const home = user.named("MISE_DATA_DIR") ?? user.xdg("data", "mise");
    if (!isInUse(user, "mise", home)) return;
    provideInstalls(run, project, user, home);
    run.set("MISE_DATA_DIR", home);
    // What a project's settings can make mise run is run in the sandbox.
    run.set("MISE_TRUSTED_CONFIG_PATHS", WORKSPACE);
    run.set("MISE_OFFLINE", "1");
    const global =
      user.named("MISE_GLOBAL_CONFIG_FILE") ??
      join(user.named("MISE_CONFIG_DIR") ?? user.xdg("config", "mise"), "config.toml");
    const above = project.ancestors
      .toReversed()
      .flatMap((folder) => [".mise.toml", "mise.toml"].map((name) => join(folder, name)));
    const files = await Promise.all([global, ...above].map(readToml));
    const tools = Object.fromEntries(files.flatMap((file) => Object.entries(Object(file.tools) as object)));
    // Not `env`, which is where users keep their keys.
    const harmless = /^(tools\.[^.]+(\.version)?|settings\.(idiomatic_version_file_enable_tools|experimental))$/;
    run.write(".config/mise/config.toml", await cleanToml({ tools, settings: files[0]?.settings }, harmless));
  },
};

export const asdf: Ecosystem = {
  passes: /^ASDF_[A-Z_]+_VERSION$/,
  reads: /^ASDF_(DATA_)?DIR$/,

  provide(run, project, user) {
    const home = user.named("ASDF_DATA_DIR") ?? user.home(".asdf");
    if (!isInUse(user, "asdf", home)) return;
    provideInstalls(run, project, user, home);
    run.set("ASDF_DATA_DIR", home);
    if (/^legacy_version_file\s*=\s*yes/m.test(textAt(user.home(".asdfrc"))))
      run.write(".asdfrc", "legacy_version_file = yes\n");
  },
};

export const pyenv: Ecosystem = {
  passes: /^PYENV_VERSION$/,
  inherited: [".python-version"],

  provide(run, project, user) {
    const inherited = project.readInherited(".python-version").match(/^[^#\s]+/gm);
    const isDecided = user.variables.PYENV_VERSION !== undefined || project.find(/^\.python-version$/).length > 0;
    if (inherited && !isDecided) run.set("PYENV_VERSION", inherited.join(":"));
  },
};

export const rustup: Ecosystem = {
  markers: /^Cargo\.toml$/,
  passes: /^RUSTUP_TOOLCHAIN$/,
  reads: /^RUSTUP_HOME$/,
  inherited: ["rust-toolchain", "rust-toolchain.toml"],

  async provide(run, project, user) {
    const home = user.named("RUSTUP_HOME") ?? user.home(".rustup");
    if (!run.show(home)) return;
    run.set("RUSTUP_HOME", home);
    run.set("RUSTUP_AUTO_INSTALL", "0");
    if (user.variables.RUSTUP_TOOLCHAIN !== undefined) return;
    // `rustup override` goes by the folder's path. The nearest folder with either kind of pin decides.
    const overrides = valueAt(await readToml(join(home, "settings.toml")), "overrides");
    for (const folder of [...project.lineage, ...project.ancestors]) {
      const override = valueAt(overrides, folder);
      if (typeof override === "string") return run.set("RUSTUP_TOOLCHAIN", override);
      const pin = textAt(join(folder, "rust-toolchain")) || textAt(join(folder, "rust-toolchain.toml"));
      if (pin === "") continue;
      if (!project.holds(folder)) run.set("RUSTUP_TOOLCHAIN", /channel\s*=\s*"(.+)"/.exec(pin)?.[1] ?? firstWord(pin));
      return;
    }
  },
};

function isInUse(user: User, program: string, home: string): boolean {
  return user.hasProgram(program) || user.searchPath.some((folder) => isWithin(folder, home));
}

/** mise and asdf share their layout, and the format of `.tool-versions`. */
function provideInstalls(run: Provision, project: Project, user: User, home: string): void {
  for (const name of ["installs", "plugins", "shims"]) run.show(join(home, name));
  const lines = [...project.ancestors, user.home()].flatMap(
    (folder) => textAt(join(folder, ".tool-versions")).match(/^[^#\s].*/gm) ?? [],
  );
  const nearest = lines.filter(
    (line, index) => lines.findIndex((each) => firstWord(each) === firstWord(line)) === index,
  );
  run.write(".tool-versions", nearest.map((line) => `${line}\n`).join(""));
}

function firstWord(text: string): string {
  return /^\s*([^#\s]+)/m.exec(text)?.[1] ?? "";
}
