import { randomBytes } from "node:crypto";
import fs from "node:fs";
import { homedir } from "node:os";
import { join } from "node:path";
import { jest } from "@jest/globals";
import { z } from "zod";
import { mergeTrees } from "../../store/diff/merge.ts";
import { statCachePath } from "../../store/files/stat-cache.ts";
import { importWorkspace } from "../../store/import/import.ts";
import {
  describeFolder,
  home,
  inChild,
  killedAfter,
  numbered,
  read,
  repository,
  restored,
  sh,
  snapshot,
  write,
} from "../support/files.ts";
import { openSharedStore, scratch } from "../support/shared-stack.ts";

const store = await openSharedStore();
afterAll(() => store.database.close());
afterEach(() => jest.restoreAllMocks());

const importing = (directory, options = {}) => importWorkspace(store, { directory, home, ...options });
const leftOut = async (directory, options = {}) =>
  (await importing(directory, options)).leftOut.map(({ path }) => path).sort();
const copyOf = async ({ tree }, root = "workspace") => restored(store, await store.trees.subtree(tree, root));
const KEY = "-----BEGIN PRIVATE KEY-----\nnot a key\n";

describe("a snapshot", () => {
  test("holds ignored files, nested repositories, submodules, links, odd names and large files", async () => {
    const library = repository({ "lib.js": "1" });
    const directory = repository({ ".gitignore": "data/\n", "data/x": "x", "отчёт.md": "", "*.py": "", "-rf": "" });
    write(directory, { large: randomBytes(300_000) });
    sh(
      directory,
      `git init -q sub; echo new > sub/file; mkdir empty
       git -c protocol.file.allow=always submodule -q add ${library} library; echo 2 > library/lib.js
       ln -s nowhere dangling; ln -s loop loop; ln -s ${library} outside`,
    );
    const before = describeFolder(directory, { times: true });
    const copy = await copyOf(await importing(directory));
    expect(describeFolder(copy, { times: true })).toEqual(before);
    expect(describeFolder(directory, { times: true })).toEqual(before);
    expect(sh(copy, "git -C library status --short")).toBe(" M lib.js");
  });

  test("leaves out a FIFO, and says so", async () => {
    const directory = scratch();
    sh(directory, "mkfifo pipe");
    expect((await importing(directory)).leftOut).toEqual([{ path: "pipe", reason: "special" }]);
  });

  test("has the same home every time, in which git can commit though the user has no name", async () => {
    const env = { GIT_CONFIG_GLOBAL: "/dev/null", GIT_CONFIG_NOSYSTEM: "1" };
    const [first, second] = [await importing(repository({ a: "a" }), { env }), await importing(scratch(), { env })];
    expect(await store.trees.lookup(first.tree, "home")).toEqual(await store.trees.lookup(second.tree, "home"));
    const script = `env -i PATH="$PATH" HOME=${await copyOf(first, "home")} git commit -qm x --allow-empty`;
    expect(sh(await copyOf(first), `${script}; git log -1 --format=%an`)).toBe("Drover agent");
  });

  test("of a linked worktree holds the repository, but not its other worktrees", async () => {
    const bare = join(scratch(), "project.git");
    sh(
      repository({ a: "a" }),
      `git clone -q --bare . ${bare}; cd ${bare}; git worktree add -q one; git worktree add -q two`,
    );
    const imported = await importing(join(bare, "one"));
    expect(imported.gitPath).toBe(fs.realpathSync(bare));
    const names = fs.readdirSync(await copyOf(imported, "git"));
    expect(names).toEqual(expect.arrayContaining(["HEAD", "objects", "worktrees"]));
    expect(names).not.toContain("two");
  });

  test("does not take in a folder that a `.git` file names but that is no repository", async () => {
    const imported = await importing(scratch({ ".git": `gitdir: ${scratch({ private: "x" })}\n` }));
    expect((await store.trees.list(imported.tree)).map(({ name }) => name)).toEqual(["home", "workspace"]);
  });
});

describe("secret files", () => {
  const secrets = [
    ".env",
    ".env.local",
    ".netrc",
    ".npmrc",
    ".venv/pip.conf",
    "api/.env.production",
    "id_ed25519",
    "tls/server.pem",
  ];
  const harmless = {
    ".env.example": "TOKEN=",
    "api/.env/pyvenv.cfg": "",
    "api/.npmrc": "//host/:_authToken=${NPM_TOKEN}",
    "cacert.pem": "-----BEGIN CERTIFICATE-----",
    "id_ed25519.pub": "",
    "node_modules/tls/test/key.pem": KEY,
    "src/env.ts": "",
    "venv/lib/python3.12/site-packages/x/.env": "",
  };
  const contents = Object.fromEntries(secrets.map((path) => [path, `${KEY}_authToken=abc`]));

  test("include build settings and activation scripts, if they assign a secret", async () => {
    const assigning = {
      ".cargo/config.toml": '[registries.own]\ntoken = "abc"\n',
      ".venv/bin/activate": "export VIRTUAL_ENV=/a\nexport SHOP_API_KEY='abc'\n",
      "gradle.properties": "org.gradle.caching=true\r\nsigning.password=abc\r\n",
    };
    const plain = { "a/gradle.properties": "repoPassword=\n", "a/venv/bin/activate": 'export TOKEN="$OTHER"\n' };
    expect(await leftOut(scratch({ ...assigning, ...plain }))).toEqual(Object.keys(assigning));
  });

  test("are left out unless tracked, here or in a nested repository", async () => {
    const directory = repository({ ".env.test": "A=1", "fixtures/key.pem": KEY });
    write(directory, { ...contents, ...harmless, "sub/.env": "A=1" });
    sh(directory, "git branch x.env; cd sub; git init -q; git add .env");
    expect(await leftOut(directory)).toEqual(secrets);
    expect(fs.existsSync(join(await copyOf(await importing(directory)), ".env"))).toBe(false);
  });

  test("are left out with no repository, and with no git", async () => {
    expect(await leftOut(scratch(contents))).toEqual(secrets);
    const child = await inChild(store, "import", { directory: repository({ ".env": "" }), home }, "PATH=/nonexistent");
    expect(JSON.parse(child.stdout).leftOut).toEqual([{ path: ".env", reason: "excluded" }]);
  });

  test("give way to the task's patterns, which do not reach into `.git`", async () => {
    const directory = repository({ ".env": "", "a/logs/x": "", "a/отчёт.tmp": "", "top/x": "", "a/top/x": "" });
    write(directory, { ".env.local": "" });
    expect(await leftOut(directory, { exclude: [] })).toEqual([]);
    expect(await leftOut(directory, { exclude: ["logs", "отч*.tmp", "/top/"] })).toEqual([
      "a/logs",
      Buffer.from("a/отчёт.tmp").toString("latin1"),
      "top",
    ]);
  });

  test("are looked up without running the repository's programs or writing to it", async () => {
    const directory = repository({ "app/.env": "", "app/a": "a" });
    sh(directory, `git config core.fsmonitor "touch ${directory}/ran"; touch app/a`);
    const before = describeFolder(directory, { times: true });
    expect([await leftOut(directory), await leftOut(join(directory, "app"))]).toEqual([[], []]);
    expect(describeFolder(directory, { times: true })).toEqual(before);
  });
});

describe("an import", () => {
  test("names what is wrong with the folder", async () => {
    const directory = scratch({ file: "" });
    const odd = Buffer.concat([Buffer.from(`${directory}/`), Buffer.from([0xff])]);
    fs.mkdirSync(odd);
    fs.symlinkSync(odd, join(directory, "odd"));
    for (const [path, message] of [
      [join(directory, "missing"), /does not exist/],
      [join(directory, "file"), /is a file/],
      [join(directory, "odd"), /not UTF-8/],
      [odd.toString(), /not UTF-8/],
      ["/", /whole file system/],
      [homedir(), /home directory/],
      [home, /where Drover keeps its data/],
    ] as const) {
      await expect(importing(path)).rejects.toMatchObject({
        name: "UsageError",
        message: expect.stringMatching(message),
      });
    }
  });

  test("says when the disk is full", async () => {
    jest.spyOn(store.database, "run").mockRejectedValue(Object.assign(new Error("no space"), { code: "53100" }));
    await expect(importing(scratch({ a: "a" }))).rejects.toThrow(/disk filled up.*Free some space/);
  });

  test("leaves out Drover's own data", async () => {
    const directory = scratch({ "a/.drover/secret": "" });
    expect(await leftOut(directory, { home: join(directory, "a/.drover"), exclude: [] })).toEqual(["a/.drover"]);
  });

  test("reads again only what changed, and everything if the cache is damaged", async () => {
    const directory = scratch({ "a/same": "same", "b/edited": "old" });
    // Only files older than a tick of the clock are cached.
    jest.spyOn(Date, "now").mockReturnValue(Date.now() + 60_000);
    const filesRead = async () => {
      const batch = store.blobs.batch();
      const put = jest.spyOn(batch, "put");
      const batches = jest.spyOn(store.blobs, "batch").mockReturnValue(batch);
      const { tree } = await importing(directory);
      batches.mockRestore();
      expect(await store.trees.subtree(tree, "workspace")).toBe(await snapshot(store, directory));
      return put.mock.calls.map(String).filter((content) => !content.startsWith("["));
    };
    expect(await filesRead()).toEqual(["same", "old"]);
    expect(await filesRead()).toEqual([]);
    sh(directory, "touch -r b/edited ../$$.time; printf new > b/edited; touch -r ../$$.time b/edited");
    expect(await filesRead()).toEqual(["new"]);
    fs.truncateSync(statCachePath({ home, storeId: store.id, directory: fs.realpathSync(directory) }), 100);
    expect(await filesRead()).toEqual(["same", "new"]);
  });

  test("shows progress, and can be cancelled or killed with no harm", async () => {
    const directory = scratch(Object.fromEntries(Array.from({ length: 4000 }, (_, n) => [`${n % 40}/${n}`, `${n}`])));
    const before = describeFolder(directory, { times: true });
    const controller = new AbortController();
    const cancelled = importing(directory, { signal: controller.signal, onProgress: () => controller.abort() });
    await expect(cancelled).rejects.toMatchObject({ name: "AbortError" });

    await killedAfter(999, store, "import", { directory, home });
    expect(describeFolder(directory, { times: true })).toEqual(before);
    expect(describeFolder(await copyOf(await importing(directory)), { times: true })).toEqual(before);
  });
});

describe("merging trees", () => {
  const merged = async (files, ours: string, theirs: string) => {
    const base = await snapshot(store, scratch(files));
    const side = async (script: string) => {
      const directory = await restored(store, base);
      sh(directory, script);
      return snapshot(store, directory);
    };
    const sides = { base, ours: await side(ours), theirs: await side(theirs) };
    const { tree, conflicts } = await mergeTrees(store, sides);
    return { sides, tree, conflicts, directory: await restored(store, tree) };
  };

  test("takes lines, modes, additions and deletions from both sides", async () => {
    const { conflicts, directory } = await merged(
      { text: numbered(9), "old/a": "a" },
      `printf '${numbered(9, { 0: "ours" })}' > text; echo b > old/b`,
      `printf '${numbered(9, { 8: "theirs" })}' > text; chmod +x text; rm -r old`,
    );
    expect(conflicts).toEqual([]);
    expect(sh(directory, "test -x text; ls old; cat text; echo")).toBe(`b\n${numbered(9, { 0: "ours", 8: "theirs" })}`);
  });

  test("sees no change in times", async () => {
    const { sides, tree } = await merged({ "d/a": "a", "d/b": "b" }, "rm d/b", "touch -t 200101010000 d/a d/b d");
    expect(tree).toBe(sides.ours);
  });

  test("names each conflict and keeps our side of it, but finds none in `.git`", async () => {
    const { conflicts, directory } = await merged(
      { binary: "\0", gone: "", line: "a\n", ".git/index": "\0" },
      "echo 1 | tee -a binary gone line both kind .git/index",
      "echo 2 | tee -a binary line both .git/index; rm gone; mkdir kind",
    );
    expect(conflicts.map(({ path }) => path)).toEqual(["binary", "both", "gone", "kind", "line"]);
    expect([read(directory, "line"), read(directory, ".git/index")]).toEqual(["a\n1\n", "\x002\n"]);
  });
});

test("a record can be read before its batch is flushed, however much else has been through the cache", async () => {
  const [mine, other] = [store.blobs.batch(), store.blobs.batch()];
  const text = randomBytes(16).toString("hex");
  const hash = await mine.putJson(text);
  for (let index = 0; index < 400; index++) await other.putJson(`${index}`.repeat(40_000));
  expect(await store.blobs.readJson(hash, z.string())).toBe(text);
  expect(await store.blobs.has(hash)).toBe(false);
  await mine.flush();
  expect(await store.blobs.has(hash)).toBe(true);
});
