import { existsSync, lstatSync, readFileSync } from "node:fs";
import { dirname, relative } from "node:path";
import { isWithin } from "../../core/paths.ts";
import { type BytePath, displayPath, pathBytes, toBytePath } from "../../core/tree.ts";
import { askGit } from "../git/git.ts";

const anyOf = (...patterns: RegExp[]) => new RegExp(patterns.map(({ source }) => source).join("|"), "i");

const SECRET_BY_NAME = anyOf(
  /(^|\/)\.env([._-][^/]*|rc)?$|\.env$|(^|\/)\.dev\.vars$/,
  /(^|\/)([._]netrc|\.pgpass|\.my\.cnf|\.pypirc|\.git-credentials|\.htpasswd|\.vault-token|\.s3cfg)$/,
  /(^|\/)(id_(rsa|dsa|ecdsa|ed25519)(_[\w-]+)?|master\.key|credentials\/\w+\.key)$/,
  /(^|\/)(\.aws\/credentials|\.docker\/config\.json|\.kube\/config|\.?secrets\.(toml|ya?ml|json))$/,
  /\.(p12|pfx|ppk|jks|keystore|tfstate|tfstate\.backup)$/,
);
/** Names that certificates and harmless settings have too. */
const SECRET_BY_CONTENT = anyOf(
  /\.(pem|key|p8)$|(^|\/)(\.ssh\/[^/]+|\.npmrc|\.yarnrc\.yml|pip\.conf|uv\.toml|\.gitconfig|\.gitmodules|\.lfsconfig)$/,
  /(credentials|service[-_]?account|client_secret)[^/]*\.json$/,
);
const SECRET_CONTENT =
  /PRIVATE KEY-----|^.GITCRYPTKEY|(_auth(Token)?|_password) *= *[^\s$]|npmAuth(Token|Ident): *["']?[^\s$"']|"(client_secret|refresh_token)"|https?:\/\/[^/\s$]+@/;
/** Settings and scripts in which a secret is one assignment among others. */
const SECRET_BY_ASSIGNMENT = /(^|\/)(gradle\.properties|\.cargo\/(config|credentials)(\.toml)?|bin\/(post)?activate)$/;
const SECRET_ASSIGNMENT = /^[ \t]*(export +)?[\w.-]*(password|token|secret|_key|apikey) *[=:] *["']?[^\s$"']/im;
const SECRET_CONTENT_MAX_BYTES = 1024 * 1024;

const TEMPLATE = /[./_-](example|sample|template|tmpl|dist|defaults?|schema)([._-][^/]*)?$/i;
/** Keys in installed packages are published test fixtures, and the packages break without them. */
const INSTALLED = /(^|\/)(node_modules|site-packages|dist-packages)\//;

/** Whether a path of the host may hold credentials, by its name or its place. Both paths are free of links. */
export function isPrivatePath(path: string, home: string): boolean {
  const isSetting = isWithin(path, home) && /^(\.|Library(\/|$))/.test(relative(home, path));
  return isWithin(home, path) || isSetting || SECRET_BY_NAME.test(path) || SECRET_BY_CONTENT.test(path);
}

/**
 * Tells the secret files of a workspace that git does not track. When git cannot say, a file counts as untracked.
 * `known` are the real paths of files that are secret whatever their names.
 */
export function untrackedSecrets(
  workspace: string,
  known: string[] = [],
): (path: BytePath) => boolean | Promise<boolean> {
  const root = toBytePath(workspace);
  const knownPaths = new Set(known.map((path) => toBytePath(relative(workspace, path))));
  const trackedByRepository = new Map<BytePath, Promise<Set<BytePath>>>();

  async function isUntracked(file: BytePath): Promise<boolean> {
    let repository = dirname(file);
    while (repository !== root && !existsSync(pathBytes(`${repository}/.git`))) repository = dirname(repository);
    const tracked = trackedByRepository.get(repository) ?? trackedPaths(repository);
    trackedByRepository.set(repository, tracked);
    return !(await tracked).has(file.slice(repository.length + 1));
  }

  return (path) => {
    const byName = SECRET_BY_NAME.test(path) || knownPaths.has(path);
    const byAssignment = SECRET_BY_ASSIGNMENT.test(path);
    if (!byName && !byAssignment && !SECRET_BY_CONTENT.test(path)) return false;
    if (TEMPLATE.test(`/${path.slice(path.lastIndexOf("/") + 1)}`) || INSTALLED.test(path)) return false;
    const file = pathBytes(`${root}/${path}`);
    const stats = lstatSync(file);
    if (!stats.isFile()) return false;
    const text = byName || stats.size > SECRET_CONTENT_MAX_BYTES ? "" : readFileSync(file, "latin1");
    const isSecret = byName || SECRET_CONTENT.test(text) || (byAssignment && SECRET_ASSIGNMENT.test(text));
    return isSecret && isUntracked(`${root}/${path}`);
  };
}

async function trackedPaths(repository: BytePath): Promise<Set<BytePath>> {
  const { output } = await askGit(displayPath(repository), ["ls-files", "-z"]);
  return new Set(output.split("\0"));
}
