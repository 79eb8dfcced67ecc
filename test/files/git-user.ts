import { join } from "node:path";
import { execaSync } from "execa";

export const LFS = `[filter "lfs"]
  clean = git-lfs clean -- %f
  smudge = git-lfs smudge -- %f
  process = git-lfs filter-process
  required = true
`;

const GLOBAL = `[user]
  name = Test User
  email = user@drover.invalid
[init]
  defaultBranch = main
[protocol "file"]
  allow = always
`;

/** A user with a home and system settings of their own. `folder` makes a new folder that holds the given files. */
export function gitUser(folder, { global = "", system = "", files = {}, variables = {} } = {}) {
  const home = folder({ ".gitconfig": GLOBAL + global, ".system": system, ...files });
  const env = { PATH: process.env.PATH, HOME: home, XDG_CONFIG_HOME: "", ...variables };
  env.GIT_CONFIG_SYSTEM = join(home, ".system");
  const sh = (cwd: string, script: string, input?: Buffer) =>
    execaSync("bash", ["-ec", script], { cwd, env, input, extendEnv: false }).stdout;
  const repository = (contents = {}, before = "") => {
    const directory = folder(contents);
    sh(directory, `git init -q\n${before}\ngit add -A; git commit -qm start --allow-empty`);
    return directory;
  };
  return { home, env, sh, repository };
}
