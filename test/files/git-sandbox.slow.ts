// A user's repository is imported, and git is used on it in a real sandbox.
import { chmodSync } from "node:fs";
import { join } from "node:path";
import { listChanges } from "../../client/changes/index.ts";
import { EMPTY_TREE } from "../../store/blobs/trees.ts";
import { importWorkspace } from "../../store/import/import.ts";
import { repeatAsOtherUser } from "../support/ordinary-user.ts";
import { useBackends } from "../support/workspace.ts";
import { gitUser, LFS } from "./git-user.ts";

const { store, folder, project } = useBackends();
const TOKEN = "s3cr3t-t0ken";
const REMOTE = `https://me:${TOKEN}@git.example/app.git`;

async function filesHolding(text: string, tree: string) {
  const paths = [];
  for await (const { path, after } of store.trees.diff(EMPTY_TREE, tree)) {
    if (after?.type === "file" && (await store.blobs.read(after.hash)).includes(text)) paths.push(path);
  }
  return paths;
}

describe.each(["overlay", "directory"])("on %s", (backend) => {
  async function open({ env, home }, directory: string, options = {}) {
    const imported = await importWorkspace(store, { directory, env, home: folder(), ...options });
    const { workspacePath, gitPath, tree } = imported;
    const site = () => ({ workspacePath, gitPath, host: { path: env.PATH, home } });
    const mount = await (await project(backend, { site })).mount(tree);
    const changes = async () => {
      const [before, after] = await Promise.all(
        [tree, await mount.commit()].map((each) => store.trees.subtree(each, "workspace")),
      );
      const { files } = await listChanges(store, { before, after, rules: before, imported: tree });
      return files.map(({ path }) => path);
    };
    return { ...imported, ...mount, changes };
  }

  test("no credential is in any file of git's, and the rest of its settings hold", async () => {
    const secrets = `[http]\n extraHeader = Authorization: Bearer ${TOKEN}
      [url "https://${TOKEN}@git.example/"]\n insteadOf = work:
      [credential]\n helper = "!f() { echo password=${TOKEN}; }; f"
      [github]\n oauth = ${TOKEN}\n[alias]\n ship = !curl -u me:${TOKEN} git.example\n st = status --short\n`;
    const user = gitUser(folder, { global: secrets, system: secrets });
    const main = user.repository({ a: "a" });
    const linked = join(folder(), "linked");
    user.sh(
      main,
      `git submodule -q add ${user.repository()} lib; git commit -qm lib; git init -q nested; git init -q --bare cache.git
       git config extensions.worktreeConfig true; git worktree add -q ${linked}
       git -C ${linked} config --worktree remote.own.url '${REMOTE}?private_token=${TOKEN}'
       for each in . lib nested cache.git; do git -C $each config remote.origin.url ${REMOTE}; done
       git config submodule.lib.url ${REMOTE}; git config lfs.url ${REMOTE}; git config branch.main.remote ${REMOTE}
       git config remote.origin.proxy me:${TOKEN}@proxy.example:8080
       git config remote.ssh.url ssh://git:${TOKEN}@git.example/app.git
       cat ~/.system | tee -a .git/config .git/more >local.gitconfig; echo '# ${REMOTE}' >>.git/config
       git config --add include.path more; git config --add include.path ../local.gitconfig; cp .git/config .git/config.bak
       git commit -q --allow-empty -m next; git update-ref -m 'pull ${REMOTE}: Fast-forward' HEAD HEAD~
       echo "$(git rev-parse HEAD)		branch 'main' of ${REMOTE}" | tee .git/FETCH_HEAD >.git/modules/lib/FETCH_HEAD
       echo ${REMOTE} >.git/credentials; git config -f .lfsconfig lfs.url ${REMOTE}
       echo "-----BEGIN PRIVATE KEY----- ${TOKEN}" >.git/deploy`,
    );
    for (const directory of [main, linked]) {
      const git = await open(user, directory);
      expect(await filesHolding(TOKEN, git.tree)).toEqual([]);
      expect(await git.output("git config --list; git remote -v; git reflog main")).not.toContain(TOKEN);
      expect(
        await git.output("git remote get-url origin; git remote get-url ssh; git ls-remote --get-url work:x"),
      ).toBe("https://git.example/app.git\nssh://git@git.example/app.git\nhttps://git.example/x");
      expect(await git.output("echo b >a; git st a; git reflog -1 --format=%gs main")).toBe(
        "M a\npull https://git.example/app.git: Fast-forward",
      );
    }
    expect(user.sh(main, "git remote get-url origin")).toBe(REMOTE);
  });

  test("system settings that hold a credential are hidden, even in a folder that commands may read", async () => {
    const script = `#!/bin/sh\nGIT_CONFIG_SYSTEM=\${GIT_CONFIG_SYSTEM:-\${0%/*}/../share/gitconfig} PATH=\${PATH#*:} exec git "$@"`;
    const prefix = folder({ "bin/git": script, "share/gitconfig": `[http]\nextraHeader = ${TOKEN}`, "share/a": "a" });
    chmodSync(join(prefix, "bin/git"), 0o755);
    const user = gitUser(folder, { variables: { PATH: `${prefix}/bin:${process.env.PATH}` } });
    const git = await open(user, user.repository());
    expect(await git.output(`git status -s; cat ${prefix}/share/a ${prefix}/share/gitconfig || true`)).toBe("a");
  });

  test("a repository cannot have its settings bring in a file of the user's", async () => {
    const user = gitUser(folder, {
      files: { ".aws/credentials": `[default]\nkey = ${TOKEN}\n`, "notes/pack/a": TOKEN },
    });
    const directory = user.repository();
    user.sh(
      directory,
      `for key in include.path core.excludesFile core.attributesFile; do git config $key '~/.aws/credentials'; done
       echo ~/notes >.git/objects/info/alternates; ln -s ~/.aws/credentials .git/shallow; ln -s ~/notes .git/lfs`,
    );
    expect(await filesHolding(TOKEN, (await open(user, directory)).tree)).toEqual([]);
  });

  test("files that a clone brings cannot borrow from another repository of the user's", async () => {
    const user = gitUser(folder);
    const other = user.repository({}, `git remote add origin /${TOKEN}`);
    const directory = user.repository(
      { HEAD: "", "objects/info/alternates": `${other}/.git/objects\n`, "in/HEAD": "" },
      `for part in config objects; do ln -s ${other}/.git/$part in; done; ln -s ${other}/.git/config`,
    );
    const git = await open(user, directory);
    expect(await git.output("git status -s; find objects in -type f | sort")).toBe("in/HEAD\nobjects/info/alternates");
    expect(await filesHolding(TOKEN, git.tree)).toEqual([]);
  });

  test("a commit is the user's, by system, XDG and conditional settings, and needs no key and no hook", async () => {
    const user = gitUser(folder, {
      system: "[core]\n abbrev = 20\n",
      global: `[includeIf "gitdir:**/work/"]\n path = work.inc\n[includeIf "gitdir:/elsewhere/"]\n path = other.inc
        [commit]\n gpgSign = true\n[core]\n hooksPath = ~/hooks\n`,
      files: {
        "work.inc": "[user]\n email = work@drover.invalid\n",
        "other.inc": "[user]\n email = other@drover.invalid\n",
        ".config/git/config": "[core]\n autocrlf = input\n",
      },
      variables: { GIT_COMMITTER_NAME: 'Zoë "#1"' },
    });
    const directory = join(folder({ "work/app/a": "a\r\n" }), "work/app");
    user.sh(directory, "git init -q; echo 'exit 1' >.git/hooks/pre-commit; chmod +x .git/hooks/pre-commit");
    const git = await open(user, directory);
    expect(
      await git.output("git add a; git commit -qm a; git log --format='%an %ae %cn %h'; git cat-file -s :a"),
    ).toMatch(/^Test User work@drover.invalid Zoë "#1 \w{20}\n2$/);
  });

  test.each([
    ["~/.config/git/ignore", { files: { ".config/git/ignore": "*.md\n" } }],
    ["core.excludesFile", { global: "[core]\n excludesFile = ~/rules\n", files: { rules: "\uFEFF*.md\r\n" } }],
  ])("what %s ignores is not cleaned, and is no change", async (_, settings) => {
    const user = gitUser(folder, settings);
    const main = user.repository({ ".gitignore": "!README.md\n", "kept.md": "" }, "git add -f kept.md");
    const linked = join(folder(), "linked");
    user.sh(main, `git worktree add -q ${linked}`);
    for (const directory of [main, linked]) {
      user.sh(directory, "echo mine | tee notes.md >todo.md; touch stray");
      const git = await open(user, directory);
      expect(await git.output("git clean -fdq; echo x | tee -a todo.md kept.md >README.md; cat notes.md")).toBe("mine");
      expect(await git.changes()).toEqual(["README.md", "kept.md", "stray"]);
    }
  });

  test.each([
    ["the user's settings", LFS],
    ["a storage of its own", `${LFS}[lfs]\n storage = STORAGE\n`],
    ["settings that skip smudging", LFS.replace("filter-process", "filter-process --skip")],
  ])("with LFS in %s, a file that git puts back has not changed", async (_, settings) => {
    const user = gitUser(folder, { global: settings.replace("STORAGE", folder()) });
    const directory = user.repository({ "a.bin": "content\n", "b.bin": "b\n" }, "git lfs track '*.bin'");
    const git = await open(user, directory);
    expect(await git.output("echo x | tee a.bin >b.bin; git checkout -- a.bin; git status -s; head -1 a.bin")).toMatch(
      settings.includes("--skip") ? /^M b.bin\nversion/ : /^M b.bin\ncontent$/,
    );
    expect(await git.changes()).toEqual(["b.bin"]);
  });

  test("a filter from the user's attributes runs, and one that cannot run fails aloud", async () => {
    const user = gitUser(folder, {
      global: `[filter "rot"]\n clean = tr a-z n-za-m\n smudge = tr a-z n-za-m
        [filter "own"]\n clean = sh ~/rot\n smudge = sh ~/rot\n`,
      files: { ".config/git/attributes": "a filter=rot\nb filter=own\n", rot: "tr a-z n-za-m" },
    });
    const git = await open(user, user.repository({ a: "plain\n", b: "plain\n" }));
    expect(await git.output("git cat-file --filters :a; git show :a")).toBe("plain\ncynva");
    expect(await git.sh("git cat-file --filters :b")).toMatchObject({ exitCode: 128, stdout: "" });
  });

  test("git-crypt's key stays out, and git works on the files that were imported", async () => {
    const user = gitUser(folder);
    const files = { ".gitattributes": "*.secret filter=git-crypt diff=git-crypt\n", "a.secret": `${TOKEN} once\n` };
    const directory = user.repository({ ...files, "out.secret": TOKEN }, "git crypt init");
    user.sh(
      directory,
      `echo committed >a.secret; git commit -qam two; echo edited >a.secret
       git init -q in; cp .gitattributes in; cd in; git crypt init; echo inner >c.secret; git add -A; git commit -qm in`,
    );
    const git = await open(user, directory, { exclude: ["out.secret"] });
    expect([await filesHolding("GITCRYPTKEY", git.tree), await filesHolding(TOKEN, git.tree)]).toEqual([[], []]);
    await git.output("git log -p >/dev/null; git update-index --skip-worktree out.secret");
    expect(await git.output("git stash -q; cat a.secret; touch a.secret; git status -s -uno")).toBe("committed");
    expect(await git.output("git stash pop -q; cat a.secret; git show :a.secret | grep -c edited || true")).toBe(
      "edited\n0",
    );
    expect(await git.output("cd in; rm c.secret; git checkout -q .; cat c.secret")).toBe("inner");
    for (const name of ["HEAD~:a.secret", ":out.secret"]) {
      const stderr = expect.stringContaining("does not have the key");
      expect(await git.sh(`git cat-file --filters ${name}`)).toEqual({ exitCode: 128, stdout: "", stderr });
    }
    expect(await git.changes()).toEqual([]);
  });

  const LAYOUTS = {
    "a shallow clone": "git clone -q --depth 2 file://$from app",
    "a partial, sparse clone": "git clone -q --filter=blob:none --sparse file://$from app",
    "a clone that borrows from one that borrows": "git clone -qs $from between; git clone -qs between app",
    "a separate git directory": "git clone -q --separate-git-dir store $from app",
    "a `.git` that is a link": "git clone -q $from app; mv app/.git store; ln -s ../store app/.git",
    "a `.git` file that leads through a link":
      "git clone -q $from app; mv app/.git store; ln -s . link; echo gitdir: $PWD/link/store >app/.git",
    "a `.git` file that leads inside":
      "git clone -q $from app; cd app; mv .git .store; echo gitdir: $PWD/.store >.git; echo .store >>.store/info/exclude",
    "a `.git` made of links": `git clone -q $from first; mkdir -p app/.git; cd app; cp ../first/.git/HEAD .git
      for part in config refs objects packed-refs logs info; do ln -s ../../first/.git/$part .git; done; git reset -q --hard`,
    "a worktree of a bare repository that borrows":
      "git clone -qs --bare $from bare; git -C bare worktree add -q ../app",
    "a worktree with a submodule":
      "git clone -q $from first; git -C first worktree add -q ../app; git -C app submodule -q update --init",
    "a submodule": "git init -q outer; git -C outer submodule -q add $from app; ln -s outer/app app",
  };

  test.each(Object.entries(LAYOUTS))("in %s, git says what it does on the host, and can commit", async (_, script) => {
    const user = gitUser(folder);
    const from = user.repository({ a: "1\n", "deep/b": "b\n" }, "git config uploadpack.allowFilter true");
    user.sh(from, `git submodule -q add ${user.repository({ c: "" })} lib; echo 2 >a; git commit -qam second`);
    const top = folder();
    user.sh(top, `from=${from}; ${script}`);
    const directory = join(top, "app");
    const questions = "git status -s; git log --format=%H%s; git show HEAD:a; git submodule foreach git status -sb";
    const git = await open(user, directory);
    expect(await git.output(questions)).toBe(user.sh(directory, questions).trim());
    expect(await git.output("echo 3 >a; git stash -q; git stash pop -q; git commit -qam third; git show :a")).toBe("3");
    expect(await git.changes()).toEqual(["a"]);
    expect(user.sh(directory, "git log -1 --format=%s")).toBe("second");
  });
});

repeatAsOtherUser(import.meta.url);
