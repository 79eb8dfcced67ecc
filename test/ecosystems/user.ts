import { join } from "node:path";
import { execa } from "execa";
import { hostOf, provideEnvironment } from "../../store/ecosystems/environment.ts";
import { writeFiles } from "../support/sandbox.ts";
import type { useBackends } from "../support/workspace.ts";

/** A user with a home and a project of their own, and the sandboxes that a run of theirs would get. */
export function makeUser(
  { store, folder, project }: ReturnType<typeof useBackends>,
  { path, variables = {}, settings = {} },
) {
  const home = folder(settings);
  const own = Object.fromEntries(
    Object.entries<string>(variables).map(([name, value]) => [name, value.replace("HOME", home)]),
  );
  const env = { ...own, HOME: home, PATH: [own.PATH ?? [], path, "/usr/bin", "/bin"].flat().join(":") };
  const sh = (script, cwd = home) => execa("bash", ["-ec", script], { cwd, env, extendEnv: false, stdin: "ignore" });

  /** `prepare` is a script that the user has run in the project. */
  async function open(backend, { files = {}, prepare = "" }) {
    const made = await project(backend, { files, prepare: (cwd) => sh(prepare, cwd) });
    const { workspacePath } = made;
    const host = hostOf(env);
    const parts = { trees: store.trees, batch: store.blobs.batch() };
    const { tree, ...provided } = await provideEnvironment(parts, { tree: made.tree, workspacePath }, host);
    const site = { workspacePath, host, ...provided };
    return { site, workspacePath, mount: (access = {}, at = tree) => made.mount(at, { site, access }) };
  }

  /** Changes if a file in the home does, or its mode or its time. */
  const fingerprint = async () =>
    (await sh("find . -printf '%p %m %T@ %l\\n' | sort; find . -type f -print0 | sort -z | xargs -0r sha256sum"))
      .stdout;
  return {
    home,
    env,
    sh,
    open,
    fingerprint,
    write: (files) => writeFiles(home, files),
    at: (name) => join(home, name),
  };
}
