import fs from "node:fs";
import { join } from "node:path";
import { jest } from "@jest/globals";
import { mergeBase } from "../../client/changes/index.ts";
import { describeFolder, killedAfter, numbered, read, repository, runOn, sh, write } from "../support/files.ts";
import { openSharedStore, scratch } from "../support/shared-stack.ts";

const store = await openSharedStore();
afterAll(() => store.database.close());
afterEach(() => jest.restoreAllMocks());

const writing = (files) => (copy) => write(copy, files);
const paths = (items) => items.map(({ path }) => path);

describe("the user's own work", () => {
  test("their commit, stash, index and new file are untouched, and so is all of `.git`", async () => {
    const directory = repository({ a: "a", b: "b" });
    const run = await runOn(
      store,
      directory,
      `echo new > a; git commit -qam agent; git config core.pager evil; mkdir -p .git/hooks sub/.GIT
       echo evil | tee .git/hooks/pre-commit sub/.GIT/config; git init -q nested; echo x > nested/x`,
    );
    sh(directory, "echo 1 > b; git commit -qam mine; echo 2 > b; git stash -q; echo 3 > c; git add c");
    const git = describeFolder(join(directory, ".git"), { times: true });
    expect((await run.apply({ all: true })).written).toEqual([
      { path: "a", status: "modified" },
      { path: "nested/x", status: "added" },
    ]);
    expect(describeFolder(join(directory, ".git"), { times: true })).toEqual(git);
    expect(sh(directory, "cat a b c; ls -A nested; ls")).toBe("new\n1\n3\nx\na\nb\nc\nnested");
  });

  test("edits far apart merge byte for byte, in any encoding and with CRLF", async () => {
    const text = (first, last) => Buffer.from(`${first}\r\n\xE9\r\nb\n\xFF\r\n${last}`, "latin1");
    const directory = scratch({ text: text("a", "c") });
    const run = await runOn(store, directory, writing({ text: text("a", "C") }));
    write(directory, { text: text("\xC0", "c") });
    expect((await run.apply()).written).toEqual([{ path: "text", status: "merged" }]);
    expect(fs.readFileSync(join(directory, "text"))).toEqual(text("\xC0", "C"));
  });

  test("edits to one line are a conflict, and nothing is written", async () => {
    const directory = scratch({ text: numbered(9) });
    const run = await runOn(store, directory, writing({ added: "", text: numbered(9, { 4: "agent" }) }));
    write(directory, { text: numbered(9, { 4: "user" }) });
    const before = describeFolder(directory, { times: true });
    expect(await run.apply()).toEqual({
      written: [],
      conflicts: [{ path: "text", reason: "both sides changed it near line 5" }],
      skipped: [],
    });
    expect(describeFolder(directory, { times: true })).toEqual(before);
  });

  test("a deleted folder stays for their new files, secrets and repositories", async () => {
    const directory = scratch({ "a/x": "", "b/x": "", "b/.env": "T=1", "c/x": "", "c/.git/HEAD": "", "d/x": "" });
    const run = await runOn(store, directory, "rm -r a b c d");
    write(directory, { "a/mine": "" });
    await run.apply();
    expect(Object.keys(describeFolder(directory, { asGit: true }))).toEqual(["/a/mine", "/b/.env", "/c/.git/HEAD"]);
    expect(fs.existsSync(join(directory, "d"))).toBe(false);
  });

  test("a folder with a repository or ignored files in it is not replaced by a file", async () => {
    const directory = scratch({ ".gitignore": "cache/\n", "cache/x": "", "sub/.git/HEAD": "" });
    const run = await runOn(store, directory, "rm -r cache sub; touch cache sub");
    expect(paths((await run.apply()).conflicts)).toEqual(["cache", "sub"]);
    expect(paths((await run.apply({ all: true })).conflicts)).toEqual(["sub"]);
  });

  test("an excluded file is left alone, and named", async () => {
    const directory = scratch({ ".env": "TOKEN=real" });
    const run = await runOn(store, directory, "test ! -e .env; echo TOKEN=fake > .env");
    expect((await run.apply({ all: true })).skipped).toEqual([{ path: ".env", files: 1, reason: "excluded" }]);
    expect(read(directory, ".env")).toBe("TOKEN=real");
  });

  test("an edit made while apply writes is not overwritten", async () => {
    const directory = scratch({ a: numbered(9) });
    const run = await runOn(store, directory, writing({ a: numbered(9, { 0: "agent" }) }));
    const copyTo = store.blobs.copyTo.bind(store.blobs);
    jest.spyOn(store.blobs, "copyTo").mockImplementationOnce((...args) => {
      write(directory, { a: numbered(9, { 8: "user" }) });
      return copyTo(...args);
    });
    await expect(run.apply()).rejects.toThrow(/a changed in the meantime/);
    await run.apply();
    expect(read(directory, "a")).toBe(numbered(9, { 0: "agent", 8: "user" }));
  });
});

describe("links", () => {
  test("an edit through a link changes the target and keeps the link", async () => {
    const directory = scratch({ "AGENTS.md": "old" });
    fs.symlinkSync("AGENTS.md", join(directory, "CLAUDE.md"));
    await (await runOn(store, directory, "printf new > CLAUDE.md")).apply();
    expect(sh(directory, "readlink CLAUDE.md; cat AGENTS.md")).toBe("AGENTS.md\nnew");
  });

  test("one that the user put in a parent's place is not followed", async () => {
    const outside = scratch({ edited: "old", deleted: "old" });
    const before = describeFolder(outside, { times: true });
    const directory = scratch({ "d/edited": "old", "d/deleted": "old" });
    const run = await runOn(store, directory, "echo new | tee d/edited d/added; rm d/deleted");
    sh(directory, `rm -r d; ln -s ${outside} d`);
    expect(paths((await run.apply()).conflicts)).toEqual(["d"]);
    expect(describeFolder(outside, { times: true })).toEqual(before);
  });

  test("one that the run turns into a folder, or a folder into, is not followed either way", async () => {
    const outside = scratch({ x: "outside" });
    const before = describeFolder(outside, { times: true });
    const directory = scratch({ "folder/x": "inside" });
    fs.symlinkSync(outside, join(directory, "link"));
    const original = describeFolder(directory);
    const run = await runOn(store, directory, `rm link; mv folder link; ln -s ${outside} folder`);
    await run.apply();
    expect(describeFolder(directory)).toEqual(describeFolder(run.copy));
    await run.undo();
    expect(describeFolder(directory)).toEqual(original);
    expect(describeFolder(outside, { times: true })).toEqual(before);
  });
});

test("a written file has the current time and no setuid bit, and a touched one is not written", async () => {
  const directory = scratch({ touched: "" });
  const run = await runOn(store, directory, "echo x > tool; chmod 6755 tool; touch -t 200101010000 tool touched");
  expect(paths((await run.apply()).written)).toEqual(["tool"]);
  const { mode, mtime } = fs.statSync(join(directory, "tool"));
  expect([mode & 0o7777, mtime.getFullYear() > 2001]).toEqual([0o755, true]);
  expect((await run.undo()).written).toEqual([{ path: "tool", status: "deleted" }]);
});

test("a dry run says what would be written, and writes nothing", async () => {
  const directory = scratch({ a: "a" });
  const run = await runOn(store, directory, "rm a; mkdir empty");
  const planned = await run.apply({ dryRun: true });
  expect(planned.written).toEqual([
    { path: "a", status: "deleted" },
    { path: "empty/", status: "added" },
  ]);
  await expect(run.undo()).rejects.toThrow(/nothing to undo/);
  expect(await run.apply()).toEqual(planned);
  expect(paths((await run.undo({ dryRun: true })).written)).toEqual(["a", "empty/"]);
  expect(fs.readdirSync(directory)).toEqual(["empty"]);
});

test("ignored files are summed up, and a later apply with `all` brings them", async () => {
  const directory = scratch({ ".gitignore": "node_modules/\n__pycache__\n" });
  const run = await runOn(
    store,
    directory,
    writing({ a: "", "node_modules/x/1": "", "node_modules/2": "", "new/__pycache__/x": "" }),
  );
  expect((await run.apply()).skipped).toEqual([
    { path: "new/__pycache__", files: 1, reason: "ignored" },
    { path: "node_modules", files: 2, reason: "ignored" },
  ]);
  expect(fs.readdirSync(directory)).toEqual([".gitignore", "a"]);
  await run.apply({ all: true });
  expect(describeFolder(directory)).toEqual(describeFolder(run.copy));
});

describe("applying again", () => {
  test("does not bring back what the user has changed since", async () => {
    const directory = scratch({ a: "old" });
    const run = await runOn(store, directory, writing({ a: "agent", b: "agent" }));
    await run.apply();
    sh(directory, "printf user > a; rm b");
    expect(await run.apply()).toEqual({ written: [], conflicts: [], skipped: [] });
  });

  test("merges from what was last applied, and undoes one apply at a time", async () => {
    const directory = scratch({ a: "0" });
    const run = await runOn(store, directory, "printf 1 > a");
    await run.apply();
    await run.step("printf 2 > a");
    const seen = [];
    for (const act of [run.apply, run.undo, run.undo, run.apply]) {
      await act();
      seen.push(read(directory, "a"));
    }
    expect(seen).toEqual(["2", "1", "0", "2"]);
  });

  test("counts an ancestor's apply up to the fork, and none from before the last sync", async () => {
    const run = await runOn(store, scratch({ a: "0" }), "printf 1 > a");
    await run.apply();
    const { origin, result, runId } = run.request;
    const base = (changes) => mergeBase(store, { ...run.request, ...changes });
    expect(await base({ runId: "fork", ancestors: [{ runId, upToSeq: 1 }] })).toBe(result);
    expect(await base({ runId: "fork", ancestors: [{ runId, upToSeq: 0 }] })).toBe(origin.tree);
    expect(await base({ origin: { ...origin, seq: 2 } })).toBe(origin.tree);
  });

  test("at the same moment takes turns", async () => {
    const directory = scratch({ a: numbered(30) });
    const runs = [];
    for (const line of [0, 10, 20])
      runs.push(await runOn(store, directory, writing({ a: numbered(30, { [line]: "x" }) })));
    const results = await Promise.all([...runs, ...runs].map((run) => run.apply()));
    expect(results.flatMap(({ written }) => written)).toHaveLength(3);
    expect(read(directory, "a")).toBe(numbered(30, { 0: "x", 10: "x", 20: "x" }));
  });
});

test("undo keeps the user's later edits, or names a conflict and writes nothing", async () => {
  const directory = scratch({ a: numbered(9) });
  const run = await runOn(store, directory, writing({ a: numbered(9, { 0: "agent" }), b: "agent" }));
  await run.apply();
  write(directory, { a: numbered(9, { 0: "agent", 8: "user" }), b: "user" });
  expect(paths((await run.undo()).conflicts)).toEqual(["b"]);
  expect(read(directory, "a")).toBe(numbered(9, { 0: "agent", 8: "user" }));
  sh(directory, "rm b");
  await run.undo();
  expect(read(directory, "a")).toBe(numbered(9, { 8: "user" }));
});

describe("an apply that is cut short", () => {
  const files = (content) => Object.fromEntries(Array.from({ length: 200 }, (_, n) => [`locked/${100 + n}`, content]));

  test("by a kill leaves whole files, and can be undone or finished, as can its undo", async () => {
    const directory = scratch(files("old"));
    sh(directory, "chmod 555 locked");
    const original = describeFolder(directory);
    const run = await runOn(store, directory, (copy) => write(copy, files("new")));
    const killMidway = async (operation) => {
      await killedAfter(100, store, operation, run.request);
      expect(new Set(Object.keys(files("")).map((path) => read(directory, path)))).toEqual(new Set(["old", "new"]));
    };

    await killMidway("apply");
    await run.undo();
    expect(describeFolder(directory)).toEqual(original);
    await killMidway("apply");
    await run.apply();
    expect(describeFolder(directory)).toEqual(describeFolder(run.copy));
    await killMidway("undo");
    await run.undo();
    expect(describeFolder(directory)).toEqual(original);
  });

  test("by a full disk says so, and is finished by the next", async () => {
    const directory = scratch({ a: "old", b: "old" });
    const run = await runOn(store, directory, writing({ a: "new", b: "new" }));
    const copyTo = store.blobs.copyTo.bind(store.blobs);
    jest
      .spyOn(store.blobs, "copyTo")
      .mockImplementationOnce(copyTo)
      .mockImplementationOnce(async (_, path) => {
        fs.writeFileSync(path, "n");
        throw Object.assign(new Error("no space"), { code: "ENOSPC" });
      });
    await expect(run.apply()).rejects.toThrow(/the disk is full.*--undo/);
    expect(sh(directory, "ls -A; cat a b")).toBe("a\nb\nnewold");
    expect(paths((await run.apply()).written)).toEqual(["b"]);
  });
});
