import { randomBytes } from "node:crypto";
import fs from "node:fs";
import { join } from "node:path";
import { checkoutTree, exportBranch, listChanges } from "../../client/changes/index.ts";
import { describeFolder, numbered, patchOf, read, repository, runOn, sh, write } from "../support/files.ts";
import { openSharedStore, scratch } from "../support/shared-stack.ts";

const store = await openSharedStore();
afterAll(() => store.database.close());

const writing = (files) => (copy) => write(copy, files);
const filled = (paths, content = "new\n") => Object.fromEntries(paths.map((path) => [path, content]));
const changedPaths = async ({ comparison }, all = false) =>
  (await listChanges(store, { ...comparison, all })).files.map(({ path }) => path);

describe("a diff", () => {
  test("counts lines, and sees neither times nor `.git`", async () => {
    const directory = repository({ edited: numbered(9), gone: "a\nb\n", touched: "" });
    const script = `printf '${numbered(10, { 3: "x" })}' > edited; rm gone; printf '\\0' > отчёт; touch touched; git add -A`;
    expect(await listChanges(store, (await runOn(store, directory, script)).comparison)).toEqual({
      files: [
        { path: "edited", status: "modified", binary: false, added: 2, removed: 1 },
        { path: "gone", status: "deleted", binary: false, added: 0, removed: 2 },
        { path: "отчёт", status: "added", binary: true, added: 0, removed: 0 },
      ],
      skipped: [],
    });
  });

  test("reads as git's does", async () => {
    const directory = scratch({ "отчёт 1.md": "a\nb", image: "\0" });
    const { comparison } = await runOn(store, directory, writing({ "отчёт 1.md": "a\nc\n", image: "\0\0" }));
    expect((await patchOf(store, comparison, { forReading: true })).toString().replace(/^index .*\n/gm, "")).toBe(
      "diff --git a/image b/image\nBinary files a/image and b/image differ\n" +
        "diff --git a/отчёт 1.md b/отчёт 1.md\n--- a/отчёт 1.md\t\n+++ b/отчёт 1.md\t\n" +
        "@@ -1,2 +1,2 @@\n a\n-b\n\\ No newline at end of file\n+c\n",
    );
  });

  test("of large binary files and of texts with no cheap diff applies in both directions", async () => {
    const noise = () => [...randomBytes(100_000)].map((byte) => `${byte % 4}\n`).join("");
    const directory = scratch({ noise: noise(), binary: randomBytes(200_000) });
    const original = describeFolder(directory);
    const run = await runOn(store, directory, writing({ noise: noise(), binary: randomBytes(200_000) }));
    const patch = await patchOf(store, run.comparison);
    sh(directory, "git apply -", patch);
    expect(describeFolder(directory)).toEqual(describeFolder(run.copy));
    sh(directory, "git apply -R -", patch);
    expect(describeFolder(directory)).toEqual(original);
  });
});

describe("ignore rules", () => {
  test("skip what git would", async () => {
    const directory = repository({
      ".gitignore": "\uFEFF*.log\r\n!keep.log\r\nbuild/\r\n/top\r\n# note\r\nотчёт*\r\n",
      "[id]/.gitignore": "!build/\n/own\ndeep/x\n*.tmp\n!again.log\n",
    });
    write(directory, { ".git/info/exclude": "private\n" });
    const names = ["a.log", "A.LOG", "keep.log", "again.log", "build/x", "top", "own", "deep/x", "a.tmp", "private"];
    const paths = ["", "[id]/", "[id]/in/", "i/"].flatMap((folder) =>
      [...names, "отчёт.md"].map((name) => folder + name),
    );
    const run = await runOn(store, directory, writing(filled(paths)));
    const byGit = sh(run.copy, "git ls-files -z --others --exclude-standard").split("\0").slice(0, -1);
    expect((await changedPaths(run)).sort()).toEqual(byGit.sort());
    expect(await changedPaths(run, true)).toHaveLength(paths.length);
  });

  test("are those of the start", async () => {
    const run = await runOn(
      store,
      scratch({ ".gitignore": "old\n" }),
      writing({ ".gitignore": "data/\n", "data/x": "", old: "" }),
    );
    expect(await changedPaths(run)).toEqual([".gitignore", "data/x"]);
  });

  test("cover a new folder that tags itself as a cache", async () => {
    const run = await runOn(
      store,
      scratch(),
      writing({ ".pytest_cache/CACHEDIR.TAG": "", ".pytest_cache/v/x": "", kept: "" }),
    );
    expect(await changedPaths(run)).toEqual(["kept"]);
  });

  const tracked = ["app/dist/deep/kept.js", "app/kept.log"];
  const withTrackedFiles = (prepare) => {
    const directory = scratch({ ".gitignore": "dist/\n*.log\n", ...filled(tracked, "old\n") });
    sh(directory, `${prepare}; git add -f .; git commit -qm start; touch intent; git add -N intent`);
    return directory;
  };

  test.each([
    "git init -q",
    "git init -q; git config index.version 4",
    "git init -q; git config core.splitIndex true",
    "git init -q --object-format=sha256",
  ])("do not hide a tracked file after `%s`", async (prepare) => {
    const run = await runOn(
      store,
      withTrackedFiles(prepare),
      writing(filled([...tracked, "app/dist/a", "app/dist/b"])),
    );
    expect(await changedPaths(run)).toEqual(tracked);
    expect((await listChanges(store, run.comparison)).skipped).toEqual([{ path: "app/dist", files: 2 }]);
  });

  test("hold in a subfolder and in a linked worktree, but not in a folder that is itself ignored", async () => {
    const directory = withTrackedFiles("git init -q");
    const worktree = join(scratch(), "linked");
    sh(directory, `git worktree add -q ${worktree}; echo private >> .git/info/exclude; mkdir dist; touch dist/own`);
    const work = `echo new | tee kept.log dist/deep/kept.js dist/a new.log private`;
    expect(await changedPaths(await runOn(store, join(directory, "app"), work))).toEqual([
      "dist/deep/kept.js",
      "kept.log",
    ]);
    expect(await changedPaths(await runOn(store, worktree, `cd app; ${work}`))).toEqual(tracked);
    expect(await changedPaths(await runOn(store, join(directory, "dist"), "touch a"))).toEqual(["a"]);
  });

  test("of a submodule are its own", async () => {
    const library = withTrackedFiles("git init -q");
    const directory = repository({ ".gitignore": "*.js\n" });
    sh(directory, `git -c protocol.file.allow=always submodule -q add ${library} lib`);
    const run = await runOn(store, directory, writing(filled(["lib/app/kept.log", "lib/new.js", "lib/new.log"])));
    expect(await changedPaths(run)).toEqual(["lib/app/kept.log", "lib/new.js"]);
  });
});

describe("a branch", () => {
  const exporting = ({ comparison, request }, branch = "agent") =>
    exportBranch(store, { ...comparison, directory: request.directory, branch, message: "Fix отчёт\n\n# verified" });

  test("is one commit on the start's HEAD, made with no hook and no change to the user's state", async () => {
    const directory = repository({ ".gitignore": "*.log\n", a: "a\n", gone: "", "folder/x": "", file: "" });
    const start = sh(directory, "git pack-refs --all; git rev-parse HEAD");
    const run = await runOn(
      store,
      directory,
      `echo new > a; rm -r gone folder file; mkdir file; touch folder file/x a.log ./-rf 'отчёт *'; ln -s a link; chmod +x a`,
    );
    sh(
      directory,
      `echo 1 > b; git add b; git commit -qm later; echo 2 > b; git stash -q; echo 3 > b; git add b; mkdir .git/hooks
       for hook in reference-transaction post-index-change; do
         printf '#!/bin/sh\\ntouch ${directory}/ran' > .git/hooks/$hook; chmod +x .git/hooks/$hook
       done`,
    );
    const userState = () =>
      Object.entries(describeFolder(directory)).filter(([path]) => !/^\/\.git\/(objects|.*heads\/agent)/.test(path));
    const before = userState();
    const { commit } = await exporting(run);
    expect(userState()).toEqual(before);
    expect(sh(directory, "git log -1 --format='%H %P %an%n%B' agent")).toBe(
      `${commit} ${start} Drover agent\nFix отчёт\n\n# verified\n`,
    );
    expect(sh(directory, "git rev-parse agent^{tree}")).toBe(sh(run.copy, "git add -A; git write-tree"));
  });

  test("leaves out edits that were uncommitted at the start, or names the files where it cannot", async () => {
    const directory = repository(filled(["apart", "same", "untouched"], numbered(9)));
    write(directory, filled(["apart", "same", "untouched", "untracked"], numbered(9, { 0: "user" })));
    const run = await runOn(store, directory, (copy) => {
      write(copy, {
        ...filled(["apart", "untracked"], numbered(9, { 0: "user", 8: "agent" })),
        same: numbered(9, { 0: "both" }),
      });
    });
    expect((await exporting(run)).withUncommitted).toEqual(["same", "untracked"]);
    expect(sh(directory, "git diff --name-only main agent")).toBe("apart\nsame\nuntracked");
    expect(sh(directory, "git show agent:apart; echo")).toBe(numbered(9, { 8: "agent" }));
  });

  test("gets line endings as `git add` would give them", async () => {
    const directory = repository({ ".gitattributes": "*.bat text eol=crlf\n", "a.bat": "a\r\n" });
    await exporting(await runOn(store, directory, writing({ "a.bat": "a\r\nb\r\n" })));
    expect(sh(directory, "git show agent:a.bat; echo")).toBe("a\nb\n");
  });

  test("can be made from a subfolder, a linked worktree and a repository with no commit", async () => {
    const directory = repository({ "app/a": "a", top: "" });
    const worktree = join(scratch(), "linked");
    sh(directory, `git worktree add -q ${worktree}`);
    const runs = [
      await runOn(store, join(directory, "app"), "echo 1 > a"),
      await runOn(store, worktree, "echo 2 > top"),
    ];
    sh(directory, `git commit -qm later --allow-empty; git -C ${worktree} commit -qm later --allow-empty`);
    await exporting(runs[0], "one");
    await exporting(runs[1], "two");
    const summary = (branch) =>
      sh(directory, `git diff --name-only ${branch}~ ${branch}; git log -1 --format=%s ${branch}~`);
    expect([summary("one"), summary("two")]).toEqual(["app/a\nstart", "top\nstart"]);

    const fresh = scratch();
    sh(fresh, "git init -qb main");
    const run = await runOn(store, fresh, "touch a");
    await expect(exporting(run, "main")).rejects.toThrow(/already exists/);
    await exporting(run);
    expect(sh(fresh, "git ls-tree --name-only agent")).toBe("a");
  });

  test("is refused with the reason", async () => {
    const directory = repository({});
    sh(
      directory,
      `git branch taken; git -c protocol.file.allow=always submodule -q add ${repository({ a: "" })} lib; git commit -qm lib`,
    );
    const run = await runOn(store, directory, "true");
    await expect(exporting(run)).rejects.toThrow(/nothing to export/);
    await expect(exporting(run, "taken")).rejects.toThrow(/already exists/);
    for (const name of ["a b", "-f", "a..b", "HEAD", ""])
      await expect(exporting(run, name)).rejects.toThrow(/not a valid/);
    await run.step("echo x > lib/a");
    await expect(exporting(run)).rejects.toThrow(/submodule lib/);
    await expect(exporting(await runOn(store, scratch(), "touch a"))).rejects.toThrow(/--patch/);
  });
});

describe("a checkout", () => {
  test("writes everything, into a new or empty folder only", async () => {
    const run = await runOn(store, repository({ ".gitignore": "*.log\n" }), "touch a.log");
    const directory = join(scratch(), "new/folder");
    const env = { GIT_CONFIG_GLOBAL: "/dev/null", GIT_CONFIG_NOSYSTEM: "1" };
    const into = (path) =>
      checkoutTree(store, { tree: run.comparison.after, original: run.comparison.rules, directory: path, env });
    await into(directory);
    expect(describeFolder(directory, { times: true })).toEqual(describeFolder(run.copy, { times: true }));
    await expect(into(directory)).rejects.toThrow(/not empty/);
    await expect(into(join(directory, "a.log"))).rejects.toThrow(/not a folder/);
  });

  test("keeps a submodule's `.git` file, but none that leads to the user's repository", async () => {
    const original = repository({ a: "a" });
    sh(original, `git -c protocol.file.allow=always submodule -q add ${repository({})} lib; git worktree add -q inner`);
    const checkedOut = async (workspace) => {
      const directory = scratch();
      const { after: tree, rules: original } = (await runOn(store, workspace, "true")).comparison;
      await checkoutTree(store, { tree, original, directory });
      return directory;
    };
    const whole = await checkedOut(original);
    expect(read(whole, "lib/.git")).toBe("gitdir: ../.git/modules/lib\n");
    expect(sh(whole, "ls -A inner; git worktree list | wc -l | tr -d ' '")).toBe("a\n1");
    expect(fs.readdirSync(await checkedOut(join(original, "inner")))).toEqual(["a"]);
    expect(fs.readdirSync(await checkedOut(join(original, "lib")))).toEqual([]);
  });
});
