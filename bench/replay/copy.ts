import { existsSync } from "node:fs";
import { appendFile, mkdir, mkdtemp, readdir, readFile, realpath, rm, writeFile } from "node:fs/promises";
import { tmpdir } from "node:os";
import { basename, join } from "node:path";
import { setTimeout as sleep } from "node:timers/promises";
import { execa } from "execa";
import { withoutRepository } from "../../store/git/git.ts";

export interface Commit {
  id: string;
  parent: string;
  subject: string;
}

export interface SuiteRun {
  passed: boolean;
  output: string;
  durationMs: number;
}

const SUITE_TIMEOUT_MS = 30 * 60_000;
/** Maven leaves here what it made of a file that is gone, and would go on running a deleted test. */
const STALE_OUTPUT = ["classes", "test-classes"].map((name) => `:(glob)**/target/${name}/**`);

/** A copy of a clone with all that is installed in it, and a repository of its own. The clone is only read. */
export class Copy {
  #writtenAtMs = Date.now();

  private constructor(
    private readonly root: string,
    readonly folder: string,
  ) {}

  static async of(given: string): Promise<Copy> {
    const clone = await realpath(given);
    const root = await realpath(await mkdtemp(join(tmpdir(), "drover-replay-")));
    const copy = new Copy(root, join(root, basename(clone)));
    try {
      await copy.#fill(clone);
      return copy;
    } catch (error) {
      await copy[Symbol.asyncDispose]();
      throw error;
    }
  }

  [Symbol.asyncDispose](): Promise<void> {
    return rm(this.root, { recursive: true, force: true });
  }

  async git(args: string[], options: { input?: string; env?: Record<string, string> } = {}): Promise<string> {
    const env = { ...withoutRepository(process.env), ...options.env };
    return (await execa("git", args, { ...options, cwd: this.folder, env, extendEnv: false })).stdout;
  }

  /** The last `count` commits up to `tip` along first parents, oldest first. A root commit has nothing to be judged against. */
  async commits(tip: string, count: number): Promise<Commit[]> {
    const log = await this.git([
      "log",
      "--first-parent",
      "--reverse",
      `-${count}`,
      "--format=%H%x00%P%x00%s",
      tip,
      "--",
    ]);
    return log.split("\n").flatMap((line) => {
      const [id = "", parents = "", subject = ""] = line.split("\0");
      const [parent] = parents.split(" ");
      return parent ? [{ id, parent, subject }] : [];
    });
  }

  /** A commit's tree with some files replaced. An edit is a line of `git update-index --index-info`. */
  async treeWith(commit: string, edits: string[]): Promise<string> {
    const env = { GIT_INDEX_FILE: join(this.root, "index") };
    await this.git(["read-tree", commit], { env });
    await this.git(["update-index", "-z", "--index-info"], { env, input: edits.map((edit) => `${edit}\0`).join("") });
    return this.git(["write-tree"], { env });
  }

  /** Puts a commit's or a tree's files in place, such that no build tool takes its old output for theirs. */
  async checkOut(treeish: string): Promise<void> {
    // Python knows a source by its size and by its time in whole seconds, and the kernel's clock for files lags a little.
    await sleep(Math.max(0, 1020 - (this.#writtenAtMs % 1000) - (Date.now() - this.#writtenAtMs)));
    await this.git(["read-tree", "-u", "--reset", treeish]);
    this.#writtenAtMs = Date.now();
    await this.removeLitter();
    await this.git(["clean", "-fdxq", "--", ...STALE_OUTPUT]);
  }

  /** Undoes what a suite has done to files that are not ignored. */
  async removeLitter(): Promise<void> {
    await this.git(["checkout-index", "--all", "--force", "--index"]);
    await this.git(["clean", "-fdq"]);
  }

  async run(check: string): Promise<SuiteRun> {
    const { failed, all, durationMs } = await execa("bash", ["-c", check], {
      cwd: this.folder,
      env: withoutRepository(process.env),
      extendEnv: false,
      stdin: "ignore",
      all: true,
      reject: false,
      timeout: SUITE_TIMEOUT_MS,
    });
    return { passed: !failed, output: all, durationMs };
  }

  async #fill(clone: string): Promise<void> {
    await mkdir(this.folder);
    // A copied `.git` could lead back to the user's repository, as that of a linked worktree does.
    await this.git(["clone", "--quiet", "--no-checkout", "--no-hardlinks", clone, "."]);
    const names = (await readdir(clone)).filter((name) => name !== ".git");
    if (names.length > 0) await execa("cp", ["-a", ...names.map((name) => join(clone, name)), this.folder]);
    await this.git(["reset", "--quiet"]);
    // What is installed must stay, also at a commit from before it was ignored.
    const ignored = await this.git(["-C", clone, "ls-files", "-z", "-oi", "--exclude-standard", "--directory"]);
    const paths = ignored.split("\0").filter(Boolean);
    await mkdir(join(this.folder, ".git/info"), { recursive: true });
    await appendFile(join(this.folder, ".git/info/exclude"), paths.map((path) => `/${path}\n`).join(""));
    for (const path of paths) await this.#moveVirtualEnvironment(join(this.folder, path), clone);
  }

  /** Its scripts and its editable installs name the clone, whose source the tests would then import. */
  async #moveVirtualEnvironment(folder: string, clone: string): Promise<void> {
    if (!existsSync(join(folder, "pyvenv.cfg"))) return;
    const { stdout } = await execa("grep", ["-rlIF", "--null", clone, folder], { reject: false });
    for (const file of stdout.split("\0").filter(Boolean))
      await writeFile(file, (await readFile(file, "utf8")).replaceAll(clone, this.folder));
  }
}
