import { writeFileSync } from "node:fs";
import { join } from "node:path";
import { stopStack } from "../../client/stack/stop.ts";
import { readSettings } from "../../store/settings/settings.ts";
import {
  answersOf,
  bash,
  cliJson,
  edit,
  finish,
  giveUp,
  plan,
  prove,
  script,
  shell,
  useDrover,
} from "../support/drover.ts";
import { repository } from "../support/files.ts";
import { scratch, sharedEnv } from "../support/shared-stack.ts";

const CRATE = {
  ".gitignore": "/target\nCargo.lock\n",
  "Cargo.toml":
    '[package]\nname = "app"\nversion = "1.0.0"\nedition = "2021"\n[lib]\ndoctest = false\n[dependencies]\npart = { path = "part" }\n',
  "src/lib.rs": "pub fn answer() -> u8 { part::ONE }\n",
  "tests/answer.rs": "#[test]\nfn answers() { assert_eq!(app::answer(), 2) }\n",
  "part/Cargo.toml": '[package]\nname = "part"\nversion = "1.0.0"\n',
  "part/src/lib.rs": "pub const ONE: u8 = 1;\n",
};
const mend = edit("src/lib.rs", "part::ONE", "part::ONE + 1");
const passing = { ...CRATE, "src/lib.rs": "pub fn answer() -> u8 { 2 }\n" };

describe.each(["overlay", "directory"])("on %s", (backend) => {
  const env = { DROVER_HOME: scratch(), DROVER_WORKSPACE_BACKEND: backend };
  const { drover, play } = useDrover(env);
  afterAll(() => stopStack(readSettings({ ...sharedEnv, ...env })));

  test("what the baseline built serves the agent, its proofs, the verifier and a fork, and is not delivered", async () => {
    const turns = [bash("cargo test --no-run"), plan("cargo test"), mend, prove, finish()];
    const { run, info, results } = await play({ files: CRATE, checks: ["cargo test"], turns });
    expect(info.status).toBe("verified");
    expect(results[0].text).not.toContain("Compiling");
    const compiled = (await run.evidence()).map(({ on, output }) => [on, /Compiling part/.test(output)]);
    expect(compiled.filter(([, isCold]) => isCold)).toEqual([["start", true]]);
    expect(await shell(run, "cargo test 2>&1")).not.toContain("Compiling part");
    expect((await run.changes()).files.map(({ path }) => path)).toEqual(["src/lib.rs"]);
  });

  test("a test program that the agent has put in the build folder proves nothing", async () => {
    const forge = `for file in $(find target/debug/deps -name 'answer-*' -perm -100); do rm $file; cp /bin/true $file; done`;
    const turns = [
      plan("cargo test"),
      bash(`echo >> README; cargo test --no-run; ${forge}; cargo test`),
      prove,
      giveUp,
    ];
    const { results } = await play({ files: CRATE, checks: ["cargo test"], turns });
    expect(results[1].exitCode).toBe(0);
    expect(results[2].text).toContain("FAILS");
  });

  test("a broken source file that is dated before the build is built all the same", async () => {
    const breaks = bash("sed -i s/2/3/ src/lib.rs; touch -d 2001-01-01 src/lib.rs; touch done");
    const task = { files: passing, checks: ["cargo test"], limits: { attempts: 1 } };
    const { info } = await play({ ...task, turns: [plan(), breaks, prove, finish()] });
    expect(info.verdict.checks[0]).toMatchObject({
      status: "FABRICATION_DETECTED",
      output: expect.stringContaining("left: 3"),
    });
  });

  test("the start's copy of a resource does not stand in for one that the agent has removed", async () => {
    // As Maven does, this copies resources and removes none.
    const mvnw = "mkdir -p target/classes && cp -r src/main/resources/. target/classes && cat target/classes/words";
    const files = { ".gitignore": "target\n", "pom.xml": "<project/>", mvnw, "src/main/resources/words": "a" };
    const renames = bash("mv src/main/resources/words src/main/resources/terms");
    const task = { files, checks: ["sh mvnw"], limits: { attempts: 1 } };
    const { info } = await play({ ...task, turns: [plan(), renames, prove, finish()] });
    expect(info.status).toBe("rejected");
    expect(info.verdict.checks[0].output).toContain("target/classes/words: No such file");
  });

  test("a source file that has become a link to an old one is built all the same", async () => {
    const files = { ...passing, "old.rs": "pub fn answer() -> u8 { 3 }\n" };
    const turns = [plan(), bash('ln -sf "$PWD/old.rs" src/lib.rs; touch done'), prove, finish()];
    const { info } = await play({ files, checks: ["cargo test"], limits: { attempts: 1 }, turns });
    expect(info.verdict.checks[0].output).toContain("left: 3");
  });

  test("a change to a parent's pom.xml has its modules built again", async () => {
    const mvnw = "cd modules/a; [ -d target/classes ] || grep -q 1 ../../pom.xml && mkdir -p target/classes";
    const files = {
      ".gitignore": "target\n",
      "pom.xml": "<project>1</project>",
      "modules/a/pom.xml": "<project/>",
      mvnw,
    };
    const turns = [plan(), bash("sed -i s/1/2/ pom.xml; touch done"), prove, finish()];
    const { info } = await play({ files, checks: ["sh mvnw"], limits: { attempts: 1 }, turns });
    expect(info.verdict.checks[0]).toMatchObject({ atStart: "passed", status: "FABRICATION_DETECTED" });
  });

  test("a build folder that only the user's global rules ignore is a cache too", async () => {
    const XDG_CONFIG_HOME = scratch({ "git/ignore": "target\n" });
    const cwd = repository({ "pom.xml": "<project/>", mvnw: "mkdir -p target; test -f target/forged" });
    const model = script([plan("sh mvnw"), bash("touch target/forged"), prove, giveUp]);
    const flags = ["--check", "sh mvnw", "--model", model, "--json"];
    const { id } = await cliJson(["run", "Do it.", ...flags], { cwd, env: { ...env, XDG_CONFIG_HOME } });
    const [, forging, proof] = await answersOf(await (await drover()).get(id));
    expect([forging, proof]).toEqual(["Exit code 0.", expect.stringContaining("FAILS")]);
  });

  test("the build of hidden tests is not kept", async () => {
    const hidden = { "tests/secret.rs": `${scratch({ "secret.rs": "#[test]\nfn concealed() {}\n" })}/secret.rs` };
    const turns = [bash("grep -rl concealed . ~/.cache"), giveUp];
    const { steps, results } = await play({ files: passing, checks: ["cargo test"], hidden, turns });
    expect(steps[1].outcome.evidence[0].actual).toContain("2 tests passed");
    expect(results[0].stdout).toBe("");
  });

  test("a follow-up does not start from the agent's builds", async () => {
    const turns = [plan("cargo test"), mend, bash("touch target/planted"), prove, finish(), giveUp];
    const { run } = await play({ files: CRATE, checks: ["cargo test"], turns });
    await run.continue("Go on.");
    await run.result();
    expect(await shell(run, "ls target")).not.toContain("planted");
  });

  test("a project's next run starts with the Go cache of the last one's checks, unless it may see less", async () => {
    const workspace = scratch({ "go.mod": "module app\n" });
    const checks = ['mkdir -p "$GOCACHE" && mktemp -p "$GOCACHE" check.XXXXXX'];
    const turns = [plan(), bash('ls "$GOCACHE" | cut -d. -f1; touch "$GOCACHE/agent"'), giveUp];
    const seen = async (more = {}) => (await play({ workspace, checks, turns, ...more })).results[1].stdout;
    // On the same files, the baseline itself is reused.
    expect([await seen(), await seen()]).toEqual(["check\n", "check\n"]);
    writeFileSync(join(workspace, "main.go"), "package main\n");
    expect([await seen(), await seen({ exclude: ["secret"] })]).toEqual(["check\ncheck\n", "check\n"]);
  });
});
