import { existsSync, mkdirSync, mkdtempSync, readFileSync, realpathSync, writeFileSync } from "node:fs";
import { tmpdir } from "node:os";
import { dirname, join } from "node:path";
import { findTestCheck } from "../../client/tasks/test-command.ts";
import { Project } from "../../store/ecosystems/project.ts";
import { BaseView } from "../../store/git/base-view.ts";
import { gitUser, LFS } from "../files/git-user.ts";

function folder(files: Record<string, string> = {}) {
  const directory = realpathSync(mkdtempSync(join(process.env.DROVER_TEST_ROOT ?? tmpdir(), "base-")));
  for (const [path, content] of Object.entries(files)) {
    mkdirSync(dirname(join(directory, path)), { recursive: true });
    writeFileSync(join(directory, path), content);
  }
  return directory;
}

const { env, sh, repository } = gitUser(folder, { global: LFS });
const open = (workspace: string, ref = "HEAD") => BaseView.open(workspace, { ref, env });
const textIn = (view: BaseView, path: string) => readFileSync(join(view.directory, path), "utf8");

function changed(files: Record<string, string>, script: string) {
  const workspace = repository(files);
  sh(workspace, script);
  return workspace;
}

test("a change is what is committed since the merge base, staged, unstaged or untracked", async () => {
  const workspace = changed(
    { committed: "1", staged: "1", unstaged: "1", touched: "1", theirs: "1", untracked: "1" },
    `git branch work; echo 2 > theirs; git commit -qam theirs; git switch -q work
     echo 2 > committed; git commit -qam ours; echo 2 > staged; git add staged; git rm -q --cached untracked
     echo 2 > unstaged; touch -d yesterday touched; touch 'né w'`,
  );
  using view = await open(workspace, "main");
  expect(view.differences).toEqual({ restored: ["committed", "staged", "unstaged"], added: ["nÃ© w"] });

  sh(workspace, "git add -A; git commit -qm more; git merge -q --no-commit main 2>&1");
  using merging = await open(workspace, "main");
  expect(merging.differences.restored).not.toContain("theirs");
});

test("the base's rules say what is ignored, and what is installed is never part of the change", async () => {
  const workspace = changed(
    { ".gitignore": "*.log\n", "sub/.gitignore": "/out\n!kept.log\n" },
    `echo conftest.py > .gitignore; mkdir -p node_modules/a env sub/out .husky/_ sly
     touch conftest.py a.log forced.log sub/kept.log sub/out/a node_modules/a/b env/pyvenv.cfg env/python sly/a
     echo '*' | tee .husky/_/.gitignore > sly/.gitignore; git add -f forced.log`,
  );
  using view = await open(workspace);
  expect(view.differences.added.sort()).toEqual([
    "conftest.py",
    "forced.log",
    "sly/.gitignore",
    "sly/a",
    "sub/kept.log",
  ]);
});

test("the base's files are as a checkout gives them, by the base's attributes", async () => {
  const attributes = "*.bat text eol=crlf\n*.bin filter=lfs -text\n";
  const workspace = changed(
    { ".gitattributes": attributes, "a.bat": "a\r\n", "b.bat": "b\r\n", "a.bin": "old", "b.bin": "same", c: "c\n" },
    "echo new | tee a.bat a.bin > c; touch -d yesterday b.bat b.bin; echo 'c text eol=crlf' >> .gitattributes",
  );
  using view = await open(workspace);
  expect(view.differences.restored).not.toContain("b.bat");
  expect(["a.bat", "a.bin", "b.bin", "c"].map((path) => textIn(view, path))).toEqual(["a\r\n", "old", "same", "c\n"]);

  sh(workspace, "rm -r .git/lfs/objects/*");
  await expect(open(workspace)).rejects.toThrow("git lfs fetch");
});

test("no filter or hook of the project runs on the host", async () => {
  const marker = join(folder(), "ran");
  const workspace = changed(
    { "filter.sh": "cat", a: "1", b: "1", ".gitattributes": "a filter=x=y\nb filter=two-way\n" },
    `git config filter.x=y.clean 'sh filter.sh'; git config filter.two-way.smudge 'sh filter.sh'
     git config core.fsmonitor 'sh filter.sh'; git config core.hooksPath .
     echo 'touch ${marker}; cat' | tee filter.sh > post-index-change; chmod +x post-index-change; echo -n 2 > a
     touch -d tomorrow .git/index`,
  );
  using view = await open(workspace);
  expect(textIn(view, "a")).toBe("1");
  sh(workspace, "echo 2 > b");
  await expect(open(workspace)).rejects.toThrow(`needs git's filter "two-way"`);
  expect(existsSync(marker)).toBe(false);
});

test("submodules, linked worktrees, subfolders and sparse checkouts are compared with their own part", async () => {
  const library = repository({ moved: "1", edited: "1" });
  const workspace = changed(
    { "app/a": "1", "other/b": "1", ".gitignore": "*.log\n" },
    `git submodule add -q ${library} lib; git commit -qm lib
     (cd lib; echo 2 > moved; git commit -qam moved; echo 2 > edited; touch added)
     echo 2 | tee app/a > other/b; touch app/new app/a.log`,
  );
  using whole = await open(workspace);
  expect(whole.differences).toEqual({
    restored: ["app/a", "other/b", "lib/edited", "lib/moved"],
    added: ["app/new", "lib/added"],
  });
  using part = await open(join(workspace, "app"));
  expect([part.differences, textIn(part, "a")]).toEqual([{ restored: ["a"], added: ["new"] }, "1"]);

  const linked = join(folder(), "linked");
  sh(workspace, `git commit -qam more; git worktree add -q ${linked}; cd ${linked}; git sparse-checkout set app`);
  using sparse = await open(linked, "HEAD~");
  expect(sparse.differences).toEqual({ restored: ["app/a"], added: [] });
});

test("settings are read as the base has them, but a lock file also as the change has it", async () => {
  const workspace = changed(
    { ".nvmrc": "20", "Cargo.lock": "old", "sub/x": "", Makefile: "test:\n" },
    `ln -s ../.nvmrc sub/.nvmrc; git add -A; git commit -qm link
     echo 22 > .nvmrc; echo new > Cargo.lock; touch go.mod; ln -s /etc outside; rm Makefile`,
  );
  using view = await open(workspace);
  const project = new Project(workspace, "sub", view);
  expect(project.readNearest(".nvmrc")).toBe("20");
  expect(project.find(/^(go\.mod|outside|Makefile|x)$/).sort()).toEqual([
    `${workspace}/Makefile`,
    `${workspace}/sub/x`,
  ]);
  expect(project.readAll(/^Cargo\.lock$/)).toBe("old\nnew\n");
  expect(findTestCheck({ workspacePath: view.directory }, env)?.run).toBe("make test");
});

test("a folder with no usable base is refused with the cure", async () => {
  const workspace = changed(
    { a: "1" },
    "git branch other; echo 2 > a; git commit -qam two; git switch -q other; echo 3 > a; git commit -qam three",
  );
  for (const ref of ["nowhere", "--output=x", "", "HEAD:a", "main..other"])
    await expect(open(workspace, ref)).rejects.toThrow("is not a commit of this repository");
  await expect(open(folder())).rejects.toThrow("not in a git repository");
  await expect(open(changed({}, "git switch -q --orphan new"))).rejects.toThrow("no commit yet");

  const shallow = folder();
  sh(shallow, `git clone -q --depth 1 --no-single-branch file://${workspace} .`);
  await expect(open(shallow, "origin/main")).rejects.toThrow("git fetch --unshallow");
  sh(workspace, "git merge main || true");
  await expect(open(workspace)).rejects.toThrow("a has a conflict");
});
