import { writeFileSync } from "node:fs";
import { join } from "node:path";
import { execa } from "execa";
import { CLI, cli, cliJson, counter, finish, hold, plan, useDrover, write } from "../support/drover.ts";
import { changedRepository, testsOf } from "../support/repository.ts";
import { scratch, sharedEnv } from "../support/shared-stack.ts";

const { drover, play } = useDrover();

const GAP = "\n".repeat(8);
const lib = (...lines: string[]) => `${lines.join(GAP)}\n`;
const FILES = { "lib.js": "exports.one = 1;\n", "a.test.js": testsOf({ one: "m.one === 1" }) };
const outcomes = ({ hunks }) => hunks.map(({ outcome }) => outcome);

test("Cargo builds each side, though the user's target was built from the new source", async () => {
  const source = (half: string, test: string) =>
    `pub fn half(n: f32) -> f32 { ${half} }${GAP}#[cfg(test)]\nmod tests {\n    #[test]\n    fn even() { assert_eq!(super::half(4.0), 2.0); }\n${test}}\n`;
  const manifest = '[package]\nname = "half"\nversion = "0.1.0"\nedition = "2021"\n[lib]\ndoctest = false\n';
  const { workspace } = changedRepository(
    { "Cargo.toml": manifest, ".gitignore": "target\nCargo.lock\n", "src/lib.rs": source("(n / 2.0).floor()", "") },
    "true",
  );
  const odd = "    #[test]\n    fn odd() { assert_eq!(super::half(3.0), 1.5); }\n";
  writeFileSync(join(workspace, "src/lib.rs"), source("n / 2.0", odd));
  await execa("cargo", ["test"], { cwd: workspace });

  const run = await (await drover()).check({ workspace });
  expect((await run.result()).status).toBe("verified");
  const start = (await run.evidence()).find(({ on }) => on === "start");
  expect(start?.report?.tests.map(({ name }) => name)).toEqual([expect.stringContaining("even")]);
  // The hunk that adds the test is no source.
  expect(outcomes(await run.hunks())).toEqual(["noticed"]);
});

test("setup installs the packages that the change adds, and repeats nothing else", async () => {
  const manifest = (dependencies: object) => JSON.stringify({ name: "app", dependencies });
  const { workspace } = changedRepository(
    {
      ...FILES,
      ".gitignore": "node_modules\n",
      ".npmrc": "package-lock=false\ninstall-links=true\n",
      "package.json": manifest({}),
      "vendor/two/package.json": '{ "name": "two", "version": "1.0.0" }',
      "vendor/two/index.js": "module.exports = 2;",
    },
    `echo '${manifest({ two: "file:vendor/two" })}' > package.json; echo 'exports.two = require("two");' >> lib.js`,
  );
  writeFileSync(join(workspace, "b.test.js"), testsOf({ two: "m.two === 2" }));
  const setup = ["mkdir ~/once", "npm install --offline --no-audit"];
  const run = await (await drover()).check({ workspace, setup, checks: ["node --test"] });
  expect(await run.result()).toMatchObject({ status: "verified" });
});

test("Python does not use the user's bytecode for a base of the same size and second", async () => {
  const tests =
    "import unittest, lib\nclass T(unittest.TestCase):\n    def test_two(self): self.assertEqual(lib.n, 2)\n";
  const { workspace } = changedRepository(
    { "lib.py": "n = 1\n", "test_lib.py": tests },
    "echo 'n = 2' > lib.py; python3 -m unittest 2>&1",
  );
  const run = await (await drover()).check({ workspace });
  expect((await run.result()).status).toBe("verified");
  expect((await run.changes()).files.map(({ path }) => path)).toEqual(["lib.py"]);
});

test("a check in a package of a linked worktree has a receipt that names its base, and can be repeated", async () => {
  const files = { "app/lib.js": FILES["lib.js"], "app/a.test.js": FILES["a.test.js"], "shared.txt": "1" };
  const linked = join(scratch(), "linked");
  const { sh } = changedRepository(
    { ...files, "app/package.json": '{ "scripts": { "test": "node --test" } }' },
    `git worktree add -q ${linked}; echo 2 > ${linked}/shared.txt`,
  );
  const cwd = join(linked, "app");
  const info = await cliJson(["check", "--label", "pr=7"], { cwd });
  expect(info).toMatchObject({ status: "no_regression", folder: "app", labels: { pr: "7" } });
  const receipt = join(
    scratch({ "receipt.json": await (await (await drover()).get(info.id)).receipt() }),
    "receipt.json",
  );
  expect(await cliJson(["verify", receipt, "--rerun", cwd])).toMatchObject({
    passed: true,
    statement: { predicate: { run: { model: "none" }, base: { commit: sh("git rev-parse HEAD") } } },
  });
});

test("a check that the sandbox stops says what to grant, and one that cannot start fails", async () => {
  const outside = join(scratch({ data: "1" }), "data");
  const { workspace: cwd } = changedRepository(FILES, "echo >> lib.js");
  const paused = await cli(["check", "--check", `cat ${outside}`], { cwd });
  expect(paused).toMatchObject({ exitCode: 1, stdout: expect.stringMatching(/drover grant \w+ --read /) });
  const run = await (await drover()).get((await cliJson(["show", "last"], { cwd })).id);
  await run.grant({ read: [outside] });
  expect((await run.result()).status).toBe("no_regression");

  const missing = await (await drover()).check({ workspace: cwd, checks: ["no-such-program"] });
  expect(await missing.result()).toMatchObject({ status: "failed", summary: expect.stringContaining("cannot start") });
});

test("the hunks of an agent's run: one hangs, one breaks the code, and hidden tests are not named", async () => {
  const { run, info } = await play({
    files: {
      "lib.js": lib("exports.wait = () => { for (;;); };", "exports.two = 1;"),
      "a.test.js": testsOf({ a: "m" }),
    },
    checks: ["node --test"],
    hidden: { "secret.test.js": join(scratch({ test: testsOf({ classified: "m.two === 2 && m.wait()" }) }), "test") },
    turns: [
      plan("true"),
      write("two.js", "module.exports = 2;\n"),
      write("lib.js", lib("exports.wait = () => true;", 'exports.two = require("./two.js");')),
      finish(),
    ],
  });
  const report = await run.hunks();
  expect(outcomes(report)).toEqual(["timed_out", "noticed", "broken"]);
  expect(JSON.stringify(report)).not.toMatch(/classified|secret/);
  expect(await run.info()).toEqual(info);
});

test("hunks repeat no outside action, and say what the budget did not reach", async () => {
  const server = await counter();
  try {
    const { workspace: cwd } = changedRepository(FILES, "echo 'exports.two = 2;' >> lib.js");
    const checks = [`${server.post("ran")} || true`];
    const run = await (await drover()).check({ workspace: cwd, checks, grants: server.grants });
    await run.result();
    const posts = server.posts.length;
    expect([posts > 0, outcomes(await run.hunks()), server.posts.length]).toEqual([true, ["unnoticed"], posts]);

    const { stdout } = await cli(["evidence", run.id, "--hunks-budget", "1ms"]);
    expect(stdout).toMatch(/Not reached: lib\.js:2\n[^]*The budget of 1ms ran out/);
    expect(await cliJson(["evidence", run.id])).toBeInstanceOf(Array);
  } finally {
    server.stop();
  }
});

test("Ctrl-C stops the hunk that is being tried", async () => {
  const busy = hold();
  const { workspace } = changedRepository({ old: "" }, "rm old; touch new");
  const run = await (await drover()).check({ workspace, checks: [`[ -e old ] || [ -e new ] || ${busy.command}`] });
  await run.result();
  const client = execa(process.execPath, [CLI, "evidence", run.id, "--hunks"], { env: sharedEnv, reject: false });
  await busy.reached();
  client.kill("SIGINT");
  expect((await client).exitCode).toBe(130);
  await busy.gone();
});

const inlineTest =
  "pub fn one() -> i32 { 1 }\n#[cfg(test)]\nmod tests {\n    #[test]\n    fn works() { assert_eq!(super::one(), 1); }\n}\n";
const CRATE = {
  "Cargo.toml": '[package]\nname = "two"\nversion = "0.1.0"\nedition = "2021"\n[lib]\ndoctest = false\n',
  ".gitignore": "target\nCargo.lock\n",
  "src/lib.rs": "pub mod a;\npub mod b;\n",
  "src/a.rs": inlineTest,
  "src/b.rs": inlineTest,
};
const USES_PACKAGE = {
  ...FILES,
  "package.json": '{"dependencies": {"one": "1"}}',
  "lib.js": 'exports.one = require("one");\n',
};
const INLINE_PACKAGE = "echo '{}' > package.json; echo 'exports.one = 1;' > lib.js";
const COMMIT = "git branch old; echo '// Words.' >> lib.js; git commit -qam words";

// prettier-ignore
test.concurrent.each([
  ["a moved Rust module", CRATE, "mv src/b.rs src/c.rs; sed -i 's/mod b/mod c/' src/lib.rs", {}, "no_regression", "the 2 old tests still pass."],
  ["a removed one, whose test has a namesake", CRATE, "rm src/b.rs; sed -i '/mod b/d' src/lib.rs", {}, "needs_review", "b::tests::works"],
  ["a new one", CRATE, "cp src/b.rs src/c.rs; echo 'pub mod c;' >> src/lib.rs", {}, "no_regression", "1 new test passes, and could not be run on the old code"],
  ["a renamed test", FILES, `sed -i 's/"one"/"is one"/' a.test.js`, { checks: ["node --test"] }, "no_regression", "the old test still passes."],
  ["a package that is no longer installed", USES_PACKAGE, INLINE_PACKAGE, { checks: ["node --test"] }, "no_regression", "No change is shown"],
  ["a check that asks git", FILES, COMMIT, { base: "old", checks: ["node --test && git diff --quiet"] }, "no_regression", "No change is shown"],
  ["a linter that fails on both sides", FILES, "echo words > README.md", { checks: ["false && node --test"] }, "needs_review", "failed at the start too"],
  ["a change that breaks the build as well", FILES, "echo '(' >> lib.js", { checks: ["node -c lib.js && node --test && false"] }, "rejected", "FABRICATION_DETECTED"],
])("the verdict on %s", async (_, files, change, options, status, words) => {
  const run = await (await drover()).check({ workspace: changedRepository(files, change).workspace, ...options });
  expect((await run.result()).verdict).toMatchObject({ status, summary: expect.stringContaining(words) });
});
