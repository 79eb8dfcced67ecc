import { mkdirSync } from "node:fs";
import { join } from "node:path";
import fc from "fast-check";
import ignore from "ignore";
import picomatch from "picomatch";
import { locateWorkspace } from "../../client/tasks/location.ts";
import { withCommandsIn, withRootPaths } from "../../core/task/folder.ts";
import { importWorkspace } from "../../store/import/import.ts";
import { cli } from "../support/drover.ts";
import { repository, sh, write } from "../support/files.ts";
import { openSharedStore, scratch } from "../support/shared-stack.ts";

describe("the workspace", () => {
  const root = repository({ "packages/a/src/a.js": "", "packages/[x] */b.js": "", ".gitignore": "build\n" });
  write(root, { "packages/new/c.js": "", "packages/a-draft/c.js": "", "build/out/d.js": "" });

  test.each(["packages", "packages/a", "packages/a/src", "packages/[x] *"])(
    "of %s is its repository",
    async (folder) => {
      expect(await locateWorkspace(undefined, join(root, folder))).toEqual({ workspacePath: root, folder });
    },
  );

  test.each([".", "packages/new", "packages/a-draft", "build/out", ".git/refs"])("of %s is itself", async (folder) => {
    expect(await locateWorkspace(undefined, join(root, folder))).toEqual({ workspacePath: join(root, folder) });
  });

  test("that is named stays exactly that", async () => {
    expect(await locateWorkspace(join(root, "packages/a"))).toEqual({ workspacePath: join(root, "packages/a") });
  });

  test("in a linked worktree is that worktree", async () => {
    const linked = join(scratch(), "linked");
    sh(root, `git worktree add -q --detach ${linked}`);
    expect(await locateWorkspace(undefined, join(linked, "packages/a"))).toEqual({
      workspacePath: linked,
      folder: "packages/a",
    });
  });

  test("is not widened by the repository's own settings", async () => {
    const outer = scratch({ "private.txt": "", "download/src/a.js": "" });
    sh(join(outer, "download"), "git init -q && git config core.worktree ../.. && git add src");
    mkdirSync(join(outer, "download/empty"));
    for (const folder of ["download", "download/src", "download/empty"]) {
      expect((await locateWorkspace(undefined, join(outer, folder))).workspacePath).toContain(join(outer, "download"));
    }
  });

  test("is never a home folder that is kept in git", async () => {
    const HOME = repository({ ".netrc": "", "notes/todo.md": "" });
    const model = `script:${join(scratch({ "s.json": '{"turns":[{"text":"Done."}]}' }), "s.json")}`;
    const { stdout } = await cli(["run", "Look.", "--model", model, "--json"], {
      cwd: join(HOME, "notes"),
      env: { HOME },
    });
    expect(JSON.parse(stdout)).toMatchObject({ workspace: join(HOME, "notes"), status: "unchanged" });
    expect(JSON.parse(stdout)).not.toHaveProperty("folder");
  });
});

test("a task's patterns mean in the repository what they meant in the folder", () => {
  const folder = fc.constantFrom("a", "packages/a", "app/[id]", "app/(shop) !x", "#a/{b,c}+@", "a*/b?");
  const path = fc
    .array(fc.constantFrom("data", "x", "a.db"), { minLength: 1, maxLength: 3 })
    .map((names) => names.join("/"));
  const pattern = fc.constantFrom(
    "data",
    "/data",
    "data/",
    "data/x",
    "*.db",
    "**/x",
    "x/*.db",
    "data/**",
    "!/data/x",
    "#x/y",
  );
  const property = fc.property(folder, fc.array(pattern, { maxLength: 3 }), path, (start, patterns, file) => {
    const globs = patterns.filter((each) => !/^[!/]|\/$/.test(each));
    const { exclude, protect } = withRootPaths({ prompt: "p", exclude: patterns, protect: globs }, start);
    expect(ignore().add(exclude).ignores(`${start}/${file}`)).toBe(ignore().add(patterns).ignores(file));
    expect(picomatch(protect)(`${start}/${file}`)).toBe(picomatch(globs)(file));
    expect(picomatch(protect)(`other/${file}`)).toBe(false);
  });
  fc.assert(property, { seed: 13, numRuns: 500 });
});

test("commands that were written for one folder run there from any other", () => {
  const root = scratch({ "a b/it's/x": "", "c/x": "" });
  const folders = [".", "a b/it's", "c"];
  for (const [folder, start] of folders.flatMap((one) => folders.map((other) => [one, other]))) {
    const { setup } = withCommandsIn({ setup: ["true & pwd"] }, folder, start);
    expect(sh(join(root, start), setup[0])).toBe(join(root, folder));
  }
});

test("an `exclude` that is given in a subfolder lets in no secret file from outside it, unless it names one", async () => {
  const directory = repository({ "a/a.js": "" });
  write(directory, { ".env": "", ".env.test": "", "a/.env": "" });
  const store = await openSharedStore();
  const { leftOut } = await importWorkspace(store, {
    directory,
    folder: "a",
    exclude: ["!.env.test"],
    home: scratch(),
  });
  await store.database.close();
  expect(leftOut.map(({ path }) => path)).toEqual([".env"]);
});
