// How a run's work reaches a user whose git has filters, lacks objects or would obey the agent.
import fs from "node:fs";
import { join } from "node:path";
import { applyChanges, asGitApplies, checkoutTree, exportBranch } from "../../client/changes/index.ts";
import { describeFolder, patchOf, read, runOn } from "../support/files.ts";
import { openSharedStore, scratch } from "../support/shared-stack.ts";
import { gitUser, LFS } from "./git-user.ts";

const store = await openSharedStore();
afterAll(() => store.database.close());

async function runAs(user, directory: string, script: string) {
  const run = await runOn(store, directory, (copy) => user.sh(copy, script), user.env);
  const request = { ...run.comparison, directory, env: user.env };
  return {
    ...run,
    branch: (more = {}) => exportBranch(store, { ...request, branch: "agent", message: "Work", ...more }),
    patch: async () => patchOf(store, await asGitApplies(store, run.comparison, request)),
    checkout: (directory: string, signal?: AbortSignal) =>
      checkoutTree(store, {
        tree: run.comparison.after,
        original: run.comparison.rules,
        directory,
        env: user.env,
        signal,
      }),
  };
}

describe("with LFS", () => {
  const user = gitUser(scratch, { global: LFS });
  const start = () => user.repository({ "a.bin": "old\n", "b.bin": "\0old", "gone.bin": "x" }, "git lfs track '*.bin'");
  const work = "echo new >a.bin; printf '\\0new' >b.bin; rm gone.bin; git lfs track '*.dat'; seq 1000 >c.dat";

  test("a branch holds pointers, whose content the repository has", async () => {
    const directory = start();
    const run = await runAs(user, directory, work);
    user.sh(directory, "rm .git/hooks/*");
    expect((await run.branch()).withUncommitted).toEqual([]);
    expect(fs.readdirSync(join(directory, ".git/hooks"))).toEqual([]);
    expect(user.sh(directory, "git grep -l sha256 agent")).toBe("agent:a.bin\nagent:b.bin\nagent:c.dat");
    expect(user.sh(directory, "git switch -q agent; cat a.bin; tail -1 c.dat")).toBe("new\n1000");
  });

  test("a patch applies", async () => {
    const directory = start();
    const run = await runAs(user, directory, work);
    user.sh(directory, "git apply -", await run.patch());
    expect(user.sh(directory, `diff -r -x .git . ${run.copy}; ls`)).toBe("a.bin\nb.bin\nc.dat");
  });

  test("no pointer is applied over content", async () => {
    const directory = start();
    user.sh(directory, "echo mine >a.bin");
    const run = await runAs(user, directory, "GIT_LFS_SKIP_SMUDGE=1 git checkout -- a.bin");
    expect((await run.apply()).conflicts).toEqual([{ path: "a.bin", reason: expect.stringContaining("LFS pointer") }]);
    expect(read(directory, "a.bin")).toBe("mine\n");
  });
});

test("what the user's global rules ignore is neither applied nor exported", async () => {
  const user = gitUser(scratch, { files: { ".config/git/ignore": "*.md\n" } });
  const directory = user.repository({ a: "a", "notes.md": "mine", "todo.md": "mine" });
  const run = await runAs(user, directory, "rm notes.md; echo more | tee -a a todo.md");
  await run.branch();
  expect(user.sh(directory, "git ls-tree --name-only agent")).toBe("a");
  expect((await run.apply()).written).toEqual([{ path: "a", status: "modified" }]);
});

test.each(["--filter=blob:none", "--filter=tree:0", "--depth=1"])(
  "a branch is made in a sparse clone with %s, whose remote is out of reach",
  async (option) => {
    const user = gitUser(scratch);
    const from = user.repository({ a: "a", "deep/b": "b" }, "git config uploadpack.allowFilter true");
    const directory = scratch();
    user.sh(
      directory,
      `git clone -q --sparse ${option} file://${from} .; git sparse-checkout init --sparse-index; rm -r ${from}`,
    );
    await (await runAs(user, directory, "echo new >a")).branch();
    expect(user.sh(directory, "git ls-tree -r --name-only agent; git show agent:a")).toBe("a\ndeep/b\nnew");
  },
);

describe("in a checkout, git runs nothing of the agent's", () => {
  const user = gitUser(scratch);
  const arm = `mkdir -p $git/hooks; for hook in pre-commit post-index-change post-checkout; do cp $top/run $git/hooks/$hook; done
    for key in core.fsmonitor core.pager core.editor diff.external diff.x.textconv filter.x.clean filter.lfs.process; do
      git config -f $git/config $key $top/run
    done; echo '* filter=x diff=x' >.gitattributes`;

  test.each([
    ["hooks and settings", `git=.git; ${arm}`, "."],
    ["a folder of hooks", "mkdir true; cp run true/pre-commit; git config core.hooksPath true", "."],
    ["hooks behind a link", "mkdir own; cp run own/pre-commit; rm -r .git/hooks; ln -s ../own .git/hooks", "."],
    ["an included file", "git config -f more core.fsmonitor $top/run; git config include.path ../more", "."],
    [
      "settings behind a link",
      "git config core.fsmonitor $top/run; mv .git/config more; ln -s ../more .git/config",
      ".",
    ],
    [
      "a worktree's settings",
      "git config extensions.worktreeConfig true; git config --worktree core.fsmonitor $top/run",
      ".",
    ],
    ["a git directory by another name", `mv .git store; echo gitdir: store >.git; git=store; ${arm}`, "."],
    [
      "a submodule",
      `git submodule -q add ${user.repository({ a: "" })} lib; cd lib; git=../.git/modules/lib; ${arm}`,
      "lib",
    ],
    ["a nested repository", `git init -q in; cd in; git=.git; ${arm}`, "in"],
    [
      "a folder that is a repository",
      `git init -q --bare docs; cd docs; git config core.bare false; git config core.worktree .; git=.; ${arm}`,
      "docs",
    ],
  ])("by %s", async (_, script, folder) => {
    const marker = join(scratch(), "ran");
    const run = await runAs(
      user,
      user.repository({ a: "a" }),
      `top=$PWD; printf '#!/bin/sh\\ntouch ${marker}' >run; chmod +x run; ${script}`,
    );
    const use = (directory: string) => {
      fs.rmSync(marker, { force: true });
      user.sh(join(directory, folder), "echo b >a; git status; git diff; git add a; git commit -qm b --allow-empty");
      return fs.existsSync(marker);
    };
    const copy = scratch();
    await run.checkout(copy);
    expect([use(copy), use(run.copy)]).toEqual([false, true]);
  });

  test("but LFS works there, and a repository that the project tracks is as it was", async () => {
    const setUp = `git lfs install --local; git lfs track '*.bin'; git init -q --bare fixture; git -C fixture config a.b c`;
    const run = await runAs(user, user.repository({ "a.bin": "content" }, setUp), "true");
    const copy = scratch();
    await run.checkout(copy);
    expect(user.sh(copy, "git status -s; rm a.bin; git checkout -q a.bin; cat a.bin")).toBe("content");
  });
});

describe("in a checkout, no global setting makes git run the agent's script", () => {
  test.each([
    ["a hooks folder", "[core]\n hooksPath = hooks\n", ""],
    ["the same, with no settings in the repository", "[core]\n hooksPath = hooks\n", "rm .git/config"],
    ["a file system monitor", "[core]\n fsmonitor = ./run\n", ""],
    ["a filter", '[filter "x"]\n clean = sh run\n', "echo 'a filter=x' >.gitattributes"],
    ["a textconv", '[diff "x"]\n textconv = ./run\n', "echo 'a diff=x' >.gitattributes"],
    ["an include for the agent's branch", '[includeIf "onbranch:x"]\n path = more\n', "git switch -qc x"],
  ])("by %s", async (_, global, script) => {
    const user = gitUser(scratch, { global, files: { more: "[core]\n hooksPath = hooks\n" } });
    const marker = join(scratch(), "ran");
    const arm = `printf '#!/bin/sh\\ntouch ${marker}' >run; chmod +x run; mkdir hooks; cp run hooks/pre-commit; ${script}`;
    const run = await runAs(user, user.repository({ a: "a" }), arm);
    const use = (directory: string) => {
      fs.rmSync(marker, { force: true });
      user.sh(directory, "echo b >a; git status; git diff; git add a; git commit -qm b --allow-empty");
      return fs.existsSync(marker);
    };
    const copy = scratch();
    await run.checkout(copy);
    expect([use(copy), use(run.copy)]).toEqual([false, true]);
  });
});

describe("with git-crypt", () => {
  const user = gitUser(scratch);
  const start = async () => {
    const files = { ".gitattributes": "a filter=git-crypt\nb filter=git-crypt-team\n", a: "old\n" };
    const directory = user.repository(files, "git crypt init; git crypt init -k team");
    return { directory, run: await runAs(user, directory, "echo new >a; echo made >b") };
  };

  test("a branch holds the encrypted files, and a patch applies", async () => {
    const { directory, run } = await start();
    await run.branch();
    expect(user.sh(directory, "git grep -l GITCRYPT agent")).toBe("agent:a\nagent:b");
    expect(user.sh(directory, "for f in a b; do git cat-file --filters agent:$f; done")).toBe("new\nmade");
    expect(user.sh(directory, "git apply -; cat a b", await run.patch())).toBe("new\nmade");
  });

  test("a checkout works once it is given the key", async () => {
    const { directory, run } = await start();
    const copy = scratch();
    await run.checkout(copy);
    expect(user.sh(copy, `cp -R ${directory}/.git/git-crypt .git; git checkout -q a; cat a`)).toBe("old");
  });
});

describe("when it is interrupted", () => {
  const user = gitUser(scratch);
  const work = "for n in $(seq 40); do mkdir -p d$n; seq $n 40000 >d$n/file; done";

  /** Aborts once a few files are written. */
  function midway() {
    const controller = new AbortController();
    const copyTo = store.blobs.copyTo.bind(store.blobs);
    let copies = 0;
    store.blobs.copyTo = async (...args) => {
      if (++copies === 3) {
        controller.abort();
        store.blobs.copyTo = copyTo;
        await new Promise((resolve) => setTimeout(resolve, 20));
      }
      return copyTo(...args);
    };
    return controller.signal;
  }

  test("apply says how to finish or take back, and both work", async () => {
    const directory = user.repository({ a: "a" });
    const before = describeFolder(directory);
    const run = await runAs(user, directory, work);
    const message = expect.stringMatching(/^Interrupted.*`drover apply \S+`.*--undo`[^\n]*$/);
    await expect(run.apply({ signal: midway() })).rejects.toMatchObject({ name: "AbortError", message });
    expect(user.sh(directory, "ls -A d*/ | grep -c '^[.f]'")).toBe("3");
    await run.undo();
    expect(describeFolder(directory)).toEqual(before);
    await expect(run.apply({ signal: midway() })).rejects.toMatchObject({ message });
    await applyChanges(store, run.request);
    expect(user.sh(directory, `diff -r -x .git . ${run.copy}`)).toBe("");
  });

  test("checkout leaves the place as it found it", async () => {
    const run = await runAs(user, user.repository(), work);
    const empty = scratch();
    for (const directory of [empty, join(empty, "new/folder")]) {
      await expect(run.checkout(directory, midway())).rejects.toMatchObject({ name: "AbortError" });
      expect(fs.readdirSync(empty)).toEqual([]);
    }
  });

  test("export leaves the repository as it was", async () => {
    const directory = user.repository();
    const run = await runAs(user, directory, work);
    const before = describeFolder(directory);
    await expect(run.branch({ signal: midway() })).rejects.toMatchObject({ name: "AbortError" });
    expect(describeFolder(directory)).toEqual(before);
  });
});
