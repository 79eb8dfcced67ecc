import { existsSync, lstatSync, readFileSync, realpathSync, statSync } from "node:fs";
import { isAbsolute, join, resolve } from "node:path";
import { execa } from "execa";
import { type BytePath, displayPath, pathBytes, toBytePath } from "../../core/tree.ts";
import type { Variables } from "../settings/credentials.ts";

export const AGENT_IDENTITY = { name: "Drover agent", email: "agent@drover.invalid" };

/** Repository settings that would run a program or write a file as a side effect of a question. */
const NO_SIDE_EFFECTS = ["core.fsmonitor=false", "core.hooksPath=/dev/null", "core.splitIndex=false"];

/** Variables that choose a repository. A hook that calls Drover has them set, for some other one. */
const REPOSITORY_VARIABLES = /^GIT_(CONFIG|DIR|WORK_TREE|INDEX_FILE|COMMON_DIR|OBJECT_DIRECTORY|NAMESPACE|PREFIX)$/;

interface GitAnswer {
  ok: boolean;
  /** One character for each byte, like a `BytePath`, and without the final newline. */
  output: string;
  complaint: string;
}

interface GitOptions {
  input?: Buffer;
  /** Over this process's variables. */
  env?: Variables;
  /** False where git is asked for its settings, which would then list Drover's. */
  withOwnSettings?: boolean;
  signal?: AbortSignal;
}

/** Runs git in one of the user's folders. No repository, or no git, is an answer that is not ok. */
export async function askGit(directory: string, args: string[], options: GitOptions = {}): Promise<GitAnswer> {
  const { withOwnSettings = true } = options;
  const settings = withOwnSettings ? NO_SIDE_EFFECTS.flatMap((setting) => ["-c", setting]) : [];
  const answer = await ask("git", [...settings, ...args], { ...options, directory });
  return { ...answer, output: answer.output.replace(/\n$/, "") };
}

/** The same, with the whole output. Not as `git crypt`, which a repository could make an alias. */
export function askGitCrypt(directory: string, args: string[], options: GitOptions): Promise<GitAnswer> {
  return ask("git-crypt", args, { ...options, directory });
}

async function ask(program: string, args: string[], options: GitOptions & { directory: string }): Promise<GitAnswer> {
  const { directory, signal } = options;
  const env: Variables = { ...withoutRepository(process.env), ...options.env };
  // A relative entry would find a program of the folder's in place of git or a filter.
  const PATH = env.PATH?.split(":").filter(isAbsolute).join(":");
  const result = await execa(program, args, {
    cwd: directory,
    env: { ...env, PATH, GIT_OPTIONAL_LOCKS: "0", GIT_NO_LAZY_FETCH: "1" },
    cancelSignal: signal,
    extendEnv: false,
    input: options.input ?? "",
    encoding: "latin1",
    maxBuffer: 500_000_000,
    // execa's own stripping would also take a carriage return before it.
    stripFinalNewline: false,
    reject: false,
  });
  signal?.throwIfAborted();
  const complaint =
    result.code === "ENOENT" ? `${program} is not installed` : Buffer.from(result.stderr ?? "", "latin1");
  return {
    ok: !result.failed,
    output: result.stdout ?? "",
    complaint: complaint.toString().trim(),
  };
}

/** The path that a `.git` file names. */
export function parseGitFile(text: string): string | undefined {
  return /^gitdir: (.+?)\r?\n?$/.exec(text)?.[1];
}

export function withoutRepository(env: Variables): Variables {
  return Object.fromEntries(Object.entries(env).filter(([name]) => !REPOSITORY_VARIABLES.test(name)));
}

/** That of a repository, or of one of its linked worktrees. */
export function isGitDirectory(path: BytePath): boolean {
  const has = (name: string) => existsSync(pathBytes(`${path}/${name}`));
  return has("HEAD") && (has("objects") || has("commondir"));
}

/** The real path of the git directory that `directory/.git` leads to, if that is a file or a link and does lead to one. */
export function namedGitDirectory(directory: string): string | undefined {
  const path = join(directory, ".git");
  const isLink = lstatSync(path, { throwIfNoEntry: false })?.isSymbolicLink();
  const named = parseGitFile(textOf(path)) ?? (isLink ? path : undefined);
  const target = named === undefined ? undefined : resolve(directory, named);
  return target !== undefined && isGitDirectory(toBytePath(target)) ? realpathSync.native(target) : undefined;
}

/** The common directory of the repository that such a `.git` leads to. */
export function linkedRepository(directory: string): string | undefined {
  const own = namedGitDirectory(directory);
  const common = own && resolve(own, textOf(join(own, "commondir")).trimEnd());
  return common && isGitDirectory(toBytePath(common)) ? realpathSync.native(common) : undefined;
}

function textOf(path: string): string {
  return existsSync(path) && statSync(path).isFile() ? readFileSync(path, "utf8") : "";
}

/** `.git` in every spelling that some file system takes for it: any case, NTFS's short name, HFS+'s invisible marks. */
export function isGitName(name: BytePath): boolean {
  return /^(\.git|git~1)[. ]*$/i.test(displayPath(name).replace(/\p{Cf}/gu, ""));
}
