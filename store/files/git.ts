import { readFileSync, realpathSync, statSync } from "node:fs";
import { join, resolve } from "node:path";
import { execa } from "execa";
import { type BytePath, displayPath } from "../../core/tree.ts";

export const AGENT_IDENTITY = { name: "Drover agent", email: "agent@drover.invalid" };

/** Repository settings that would run a program or write a file as a side effect of a question. */
const NO_SIDE_EFFECTS = ["core.fsmonitor=false", "core.hooksPath=/dev/null", "core.splitIndex=false"];

/** Variables that choose a repository. A hook that calls Drover has them set, for some other one. */
const REPOSITORY_VARIABLES = /^GIT_(DIR|WORK_TREE|INDEX_FILE|COMMON_DIR|OBJECT_DIRECTORY|NAMESPACE|PREFIX)$/;

interface GitAnswer {
  ok: boolean;
  /** One character for each byte, like a `BytePath`, and without the final newline. */
  output: string;
  complaint: string;
}

/** Runs git in one of the user's folders. No repository, or no git, is an answer that is not ok. */
export async function askGit(
  directory: string,
  args: string[],
  options: { input?: Buffer; env?: Record<string, string> } = {},
): Promise<GitAnswer> {
  const inherited = Object.entries(process.env).filter(([name]) => !REPOSITORY_VARIABLES.test(name));
  const result = await execa("git", [...NO_SIDE_EFFECTS.flatMap((setting) => ["-c", setting]), ...args], {
    cwd: directory,
    env: { ...Object.fromEntries(inherited), GIT_OPTIONAL_LOCKS: "0", GIT_NO_LAZY_FETCH: "1", ...options.env },
    extendEnv: false,
    input: options.input ?? "",
    encoding: "latin1",
    maxBuffer: 500_000_000,
    // execa's own stripping would also take a carriage return before it.
    stripFinalNewline: false,
    reject: false,
  });
  const complaint = result.code === "ENOENT" ? "git is not installed" : Buffer.from(result.stderr ?? "", "latin1");
  return {
    ok: !result.failed,
    output: (result.stdout ?? "").replace(/\n$/, ""),
    complaint: complaint.toString().trim(),
  };
}

/** The path that a `.git` file names. */
export function parseGitFile(text: string): string | undefined {
  return /^gitdir: (.+?)\r?\n?$/.exec(text)?.[1];
}

/** The common directory of the repository that `directory/.git` leads to, if that is a file and does lead to one. */
export function linkedRepository(directory: string): string | undefined {
  const kind = (path: string) => statSync(path, { throwIfNoEntry: false });
  const read = (path: string) => (kind(path)?.isFile() ? readFileSync(path, "utf8") : "");
  const named = parseGitFile(read(join(directory, ".git")));
  if (named === undefined) return undefined;
  const own = resolve(directory, named);
  if (!kind(own)?.isDirectory()) return undefined;
  const common = resolve(own, read(join(own, "commondir")).trimEnd());
  const isRepository = kind(join(common, "HEAD")) && kind(join(common, "objects"))?.isDirectory();
  return isRepository ? realpathSync(common) : undefined;
}

/** `.git` in every spelling that some file system takes for it: any case, NTFS's short name, HFS+'s invisible marks. */
export function isGitName(name: BytePath): boolean {
  return /^(\.git|git~1)[. ]*$/i.test(displayPath(name).replace(/\p{Cf}/gu, ""));
}
