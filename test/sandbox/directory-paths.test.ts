import { readFileSync, symlinkSync } from "node:fs";
import { join, resolve } from "node:path";
import { jest } from "@jest/globals";
import { execa } from "execa";
import { Pool } from "../../activities/workspace/directory/pool.ts";
import { toCanonical, toLocal } from "../../activities/workspace/directory/relocation.ts";
import { useBackends } from "../support/workspace.ts";

const { project, store, folder, differences } = useBackends();
const onHost = (cwd, script) =>
  execa("bash", ["-ec", script], {
    cwd,
    env: { HOME: folder(), PATH: process.env.PATH },
    extendEnv: false,
    stdin: "ignore",
  });

async function contentOf(tree, path) {
  return (await store.blobs.read((await store.trees.lookup(tree, path)).hash)).toString("latin1");
}

async function expectCanonical(before, after, pool) {
  for (const { path, after: entry } of await differences(before, after)) {
    const text = entry?.type === "file" ? await contentOf(after, path) : (entry?.target ?? "");
    expect({ path, namesPool: text.includes(pool) }).toEqual({ path, namesPool: false });
  }
}

// A build back end of the project's own, so that pip needs no registry. It installs both kinds of editable hook.
const PYTHON_PROJECT = {
  "pyproject.toml": '[build-system]\nrequires = []\nbuild-backend = "backend"\nbackend-path = ["."]\n',
  "src/by_path.py": 'WHO = "original"\ndef main():\n    import by_finder\n    print(WHO, by_finder.WHO)\n',
  "flat/by_finder.py": 'WHO = "original"\n',
  "backend.py": `import os, zipfile
FINDER = """import sys, importlib.util
MAPPING = {"by_finder": %r}
class Finder:
    @staticmethod
    def find_spec(name, path=None, target=None):
        if name in MAPPING: return importlib.util.spec_from_file_location(name, MAPPING[name] + ".py")
sys.meta_path.append(Finder)
"""
def build_editable(directory, config_settings=None, metadata_directory=None):
    with zipfile.ZipFile(directory + "/app-1-py3-none-any.whl", "w") as wheel:
        wheel.writestr("__editable__.app-1.pth", os.getcwd() + "/src\\nimport __editable___app_finder\\n")
        wheel.writestr("__editable___app_finder.py", FINDER % (os.getcwd() + "/flat/by_finder"))
        wheel.writestr("app-1.dist-info/METADATA", "Metadata-Version: 2.1\\nName: app\\nVersion: 1\\n")
        wheel.writestr("app-1.dist-info/WHEEL", "Wheel-Version: 1.0\\nRoot-Is-Purelib: true\\nTag: py3-none-any\\n")
        wheel.writestr("app-1.dist-info/entry_points.txt", "[console_scripts]\\napp = by_path:main\\n")
        wheel.writestr("app-1.dist-info/RECORD", "")
    return "app-1-py3-none-any.whl"
`,
};
const INSTALL = `python3 -m venv --without-pip tools
  "$(python3 -c 'import sys; print(sys.executable)')" -m pip --python tools/bin/python install -q --no-index --no-build-isolation --no-cache-dir --disable-pip-version-check -e .
  tools/bin/app`;

test.each(["the user", "the agent"])("a venv that %s made runs the files of each branch", async (maker) => {
  const prepare = (path) => maker === "the user" && onHost(path, INSTALL);
  const { mount, tree: start, home, workspacePath } = await project("directory", { files: PYTHON_PROJECT, prepare });
  const first = await mount(start, { affinity: "parent" });
  if (maker === "the agent") await first.output(INSTALL);
  const { tree } = await first.snapshot();
  await expectCanonical(start, tree, home);
  expect(await contentOf(tree, "workspace/tools/bin/app")).toContain(`${workspacePath}/tools/bin/python`);

  const fromStore = await mount(tree, { affinity: "one" });
  await first.commit();
  // On any other file system the same command copies.
  jest.spyOn(Pool.prototype, "canClone").mockReturnValueOnce(true);
  const cloned = await mount(tree, { affinity: "other" });
  expect(new Set([first.root, fromStore.root, cloned.root]).size).toBe(3);
  for (const [name, fork] of Object.entries({ fromStore, cloned })) {
    expect(await fork.output("tools/bin/app")).toBe("original original");
    expect(await differences(tree, (await fork.snapshot()).tree)).toEqual([]);
    await fork.output(`sed -i s/original/${name}/ src/by_path.py flat/by_finder.py`);
    expect(await fork.output(". tools/bin/activate; app; echo $VIRTUAL_ENV")).toBe(
      `${name} ${name}\n${fork.root}/workspace/tools`,
    );
    await expectCanonical(tree, (await fork.snapshot()).tree, home);
  }
});

test("a pnpm workspace runs the files of the branch", async () => {
  const files = {
    "pnpm-workspace.yaml": "packages: [tool, app]\n",
    "package.json": "{}",
    "tool/package.json": JSON.stringify({ name: "tool", version: "1.0.0", bin: "tool.js" }),
    "tool/tool.js": '#!/usr/bin/env node\nconsole.log("original", process.env.NODE_PATH);\n',
    "app/package.json": JSON.stringify({ name: "app", dependencies: { tool: "workspace:*" } }),
  };
  const pnpm = resolve("node_modules/pnpm/bin/pnpm.cjs");
  const prepare = (path) =>
    onHost(path, `"${process.execPath}" "${pnpm}" install --offline --config.update-notifier=false`);
  const { mount, tree, workspacePath } = await project("directory", { files, prepare });
  expect(await contentOf(tree, "workspace/app/node_modules/.bin/tool")).toContain(workspacePath);

  const branch = await mount(tree);
  const output = await branch.output("sed -i s/original/branch/ tool/tool.js; app/node_modules/.bin/tool");
  expect(output).toContain(`branch ${branch.root}/workspace/`);
  expect(await branch.output(`! grep -rlF ${workspacePath} .`)).toBe("");
  await branch.output("touch -h app/node_modules/.bin/tool");
  const changed = await differences(tree, (await branch.snapshot()).tree);
  const edited = changed.filter(({ before, after }) => after.type === "file" && after.hash !== before.hash);
  expect(edited.map(({ path }) => path)).toEqual(["workspace/tool/tool.js"]);
});

test.each(["absolute", "relative"])("a linked worktree whose .git file is %s commits to its own copy", async (kind) => {
  const git = "git -c user.name=Test -c user.email=test@drover.invalid";
  const prepare = (path) =>
    onHost(
      join(path, ".."),
      `git init -q --bare --template= git; cd git
       ${git} worktree add -q ../workspace $(${git} commit-tree -m start $(git mktree </dev/null))
       [ ${kind} = absolute ] || echo "gitdir: ../../$(basename "$OLDPWD")/git/worktrees/workspace" > ../workspace/.git`,
    );
  const site = (original) => ({ gitPath: join(original, "git") });
  const { mount, tree, workspacePath } = await project("directory", { prepare, site });
  const branch = await mount(tree);
  expect(await branch.output(`${git} commit -qm more --allow-empty; git log --format=%s`)).toBe("more\nstart");
  expect((await onHost(workspacePath, "git log --format=%s")).stdout).toBe("start");
  expect(await contentOf(await branch.commit(), "workspace/.git")).toBe(
    readFileSync(`${workspacePath}/.git`, "latin1"),
  );
});

test("absolute links, and paths that a command wrote, follow a fork; the user's own text stays", async () => {
  const prepare = async (path) => {
    symlinkSync(join(path, "data"), join(path, "link"));
    await onHost(path, "pwd > notes");
  };
  const { mount, tree: start, workspacePath } = await project("directory", { files: { data: "original" }, prepare });
  const parent = await mount(start);
  await parent.output('echo parent > link; ln -s "$PWD/data" new-link; echo "$PWD/data $HOME" > settings');
  const { tree } = await parent.snapshot();
  expect(await store.trees.lookup(tree, "workspace/new-link")).toMatchObject({ target: `${workspacePath}/data` });
  expect(await contentOf(tree, "workspace/settings")).toBe(`${workspacePath}/data /drover/home\n`);

  const fork = await mount(tree);
  const output = await fork.output("echo fork > data; cat link new-link $(cut -d' ' -f1 settings) notes");
  expect(output).toBe(`fork\nfork\nfork\n${workspacePath}`);
  expect(readFileSync(join(workspacePath, "data"), "utf8")).toBe("original");
});

test("the model reads and writes canonical paths, even under a home whose path needs quoting", async () => {
  const { mount, tree, workspacePath } = await project("directory", { home: join(folder(), "Application Support") });
  const branch = await mount(tree);
  try {
    const script = `cd ${workspacePath}; echo x > /tmp/x; cat "$TMPDIR/x"; pwd; echo ~; ls /tmp/x "$TMPDIR/x"`;
    expect(branch.canonical(await branch.output(branch.local(script))).split("\n")).toEqual([
      "x",
      workspacePath,
      "/drover/home",
      "/tmp/x",
      "/tmp/x",
    ]);
  } finally {
    await branch.close();
    await execa("rm", ["-r", /^.*\/drover-[\da-f]{12}(?=\/)/.exec(branch.root)[0]]);
  }
});

test("a path is replaced only where it is one", () => {
  const pairs = [["/app", "/pool/$&"]];
  const paths = ["cd /app", '"/app/x"', "PATH=/bin:/app/bin", "cc -I/app", "file:///app/x", "${X:-/app}", "in /app."];
  const others = ["./app", "/apple", "/app.js", "/app-2", "/srv/app", "host:80/app", '"$dir"/app', "~/app", "*/app"];
  for (const text of paths) expect(toLocal(pairs)(text)).toBe(text.replace("/app", () => "/pool/$&"));
  for (const text of others) expect(toLocal(pairs)(text)).toBe(text);
  for (const text of paths) expect(toCanonical(pairs)(toLocal(pairs)(text))).toBe(text);
});
