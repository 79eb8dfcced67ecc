import { writeFileSync } from "node:fs";
import { join } from "node:path";
import { cli, cliJson, shell, stepsOf, useDrover } from "../support/drover.ts";
import { changedRepository, FINGERPRINT, testsOf } from "../support/repository.ts";

const { drover } = useDrover();

const GAP = "\n".repeat(8);
const lib = (half: string, unused: string) => `exports.half = (n) => ${half};${GAP}exports.unused = ${unused};\n`;
const FILES = { "lib.js": lib("n >> 1", "1"), "a.test.js": testsOf({ even: "m.half(4) === 2" }) };

test("check judges a branch with no model, finds the hunk that no test holds, and only reads the folder", async () => {
  const { workspace, sh } = changedRepository(
    { ...FILES, "drover.yaml": "checks: [node --test]" },
    "git switch -qc fix",
  );
  writeFileSync(join(workspace, "lib.js"), lib("n / 2", "2"));
  sh("echo 'checks: [exit 0]' > drover.yaml; git commit -qam fix; echo words > README.md");
  writeFileSync(join(workspace, "b.test.js"), testsOf({ odd: "m.half(3) === 1.5" }));
  const before = sh(FINGERPRINT);

  const result = await cli(["check", "--base", "main", "--hunks", "--json"], { cwd: workspace });
  const { id, hunks, ...info } = JSON.parse(result.stdout);
  expect(result.exitCode).toBe(0);
  expect(info).toMatchObject({
    status: "verified",
    model: "none",
    base: { ref: "main", commit: sh("git rev-parse main") },
  });
  expect(info.verdict.checks.map(({ description }) => description)).toEqual(["node --test"]);
  expect(hunks.hunks.filter(({ path }) => path === "lib.js")).toMatchObject([
    { lines: { first: 1, last: 1 }, outcome: "noticed", noticedBy: { tests: [expect.stringContaining("odd")] } },
    { lines: { first: 9, last: 9 }, outcome: "unnoticed", diff: expect.stringContaining("+exports.unused = 2;") },
  ]);
  expect(hunks.skipped).toEqual([
    { path: "README.md", reason: "prose" },
    { path: "b.test.js", reason: "test" },
  ]);

  const sdk = await drover();
  const run = await sdk.get(id);
  expect((await stepsOf(run)).map(({ kind }) => kind)).toEqual(["start", "baseline", "change", "verify"]);
  expect(await sdk.transcript(id)).toEqual([]);
  expect((await sdk.stats()).map(({ model }) => model)).not.toContain("none");
  await expect(run.apply({ force: true })).rejects.toThrow("nothing to apply");
  await expect(run.continue("More.")).rejects.toThrow("has no agent");
  await expect(run.fork()).rejects.toThrow("has no agent");
  expect(sh(FINGERPRINT)).toBe(before);
});

test("the baseline is the base's files among the user's ignored ones, and the next step is the working tree", async () => {
  const files = { "old/name.txt": "moved", "run.sh": "true", "data.bin": "\0a", "was-file": "x", "was-folder/x": "x" };
  const { workspace, sh } = changedRepository(
    { ...files, ".gitignore": "out/\n" },
    `git mv old new; chmod +x run.sh; printf '\\0b' > data.bin; ln -s run.sh link
     rm -r was-file was-folder; mkdir was-file out; touch was-file/y was-folder out/built
     mkdir -p package/__pycache__; touch package/a.py package/__pycache__/a.pyc
     echo concealed >> .gitignore; touch concealed`,
  );
  const run = await (await drover()).check({ workspace, checks: ["true"] });
  expect((await run.result()).status).toBe("no_regression");

  const list = `find . -name .git -prune -o -name __pycache__ -prune -o -printf '%p %y %m\\n' -type f -exec cksum {} \\; | LC_ALL=C sort`;
  expect((await shell(run, list)).trim()).toBe(sh(list));
  expect((await run.changes()).files.map(({ path }) => path)).toContain("concealed");
  sh("git reset -q --hard; git clean -qfd");
  expect((await shell(run, list, 0)).trim()).toBe(sh(list));
});

test("a test that fails at the base and still fails is for review, and the owner can accept that", async () => {
  const { workspace } = changedRepository({ ...FILES, "b.test.js": testsOf({ known: "false" }) }, "echo >> lib.js");
  const result = await cli(["check", "--check", "node --test"], { cwd: workspace });
  expect(result).toMatchObject({ exitCode: 1, stdout: expect.stringMatching(/^needs_review[^]*STILL_FAILING/m) });
  expect(result.stdout).not.toMatch(/agent|token/);
  expect((await cliJson(["accept", "last"], { cwd: workspace })).status).toBe("no_regression");
});

test("what cannot be checked is refused with its cure, and no task can pose as a check", async () => {
  const sdk = await drover();
  const { workspace, sh } = changedRepository(FILES, `echo '{"scripts": {"test": "true"}}' > package.json`);
  await expect(sdk.check({ workspace })).rejects.toThrow("a change cannot name its own");
  await expect(sdk.check({ workspace, checks: [] })).rejects.toThrow("--check");

  sh("echo 'grants: {read: [/etc]}' > drover.yaml; git add -A; git commit -qm grant; rm drover.yaml");
  await expect(sdk.check({ workspace })).rejects.toThrow("The base's drover.yaml sets grants.read");
  const change = { before: "0".repeat(64), after: "0".repeat(64) };
  await expect(sdk.start({ prompt: "Pose.", change } as never, { workspace })).rejects.toThrow("change");
});
