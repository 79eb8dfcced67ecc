import * as fs from "node:fs";
import { join } from "node:path";
import { execa } from "execa";
import { bash, edit, finish, giveUp, hold, plan, read, shell, useDrover, wrapUp, write } from "../support/drover.ts";
import { scratch } from "../support/shared-stack.ts";
import { useTemporal } from "../support/temporal.ts";

const { play } = useDrover();
const temporal = useTemporal();
const IDENTITY = ["-c", "user.name=Test", "-c", "user.email=test@example.com"];
const git = async (cwd, ...args) => (await execa("git", [...IDENTITY, ...args], { cwd })).stdout;
const contentOf = (...path) => fs.readFileSync(join(...path), "utf8");
const fingerprint = async (cwd) => (await execa("tar", ["-c", "--sort=name", "."], { cwd, encoding: "hex" })).stdout;

test.concurrent("edits keep line endings, modes and links, and reach the user only on apply", async () => {
  const workspace = scratch({ "dos.txt": "foo\r\nbar\r\n", "AGENTS.md": "Use tabs.\n", "run.sh": "true\n" });
  fs.symlinkSync("AGENTS.md", join(workspace, "CLAUDE.md"));
  fs.chmodSync(join(workspace, "run.sh"), 0o755);
  const before = await fingerprint(workspace);
  const edits = [edit("dos.txt", "foo\nbar", "foo\nbaz"), edit("CLAUDE.md", "tabs", "spaces"), write("run.sh", ":\n")];
  const { run, info } = await play({ workspace, turns: [[plan(), ...edits, ...wrapUp]] });
  expect(info.status).toBe("self_checked");
  expect(await fingerprint(workspace)).toBe(before);

  await run.apply();
  expect(contentOf(workspace, "dos.txt")).toBe("foo\r\nbaz\r\n");
  expect(contentOf(workspace, "AGENTS.md")).toBe("Use spaces.\n");
  expect(fs.readlinkSync(join(workspace, "CLAUDE.md"))).toBe("AGENTS.md");
  expect(fs.statSync(join(workspace, "run.sh")).mode & 0o777).toBe(0o755);
});

test.concurrent("odd names and NUL pass through the file tools, a fork, the diff and apply", async () => {
  const names = ["отчёт.md", "*.py", "[id].tsx", "-rf", "a b/$(id) 'x\".txt", "line\nbreak"];
  const calls = names.flatMap((name) => [write(name, `${name}\0old`), edit(name, "old", "new"), read(name)]);
  const { run, workspace, results } = await play({ turns: [[plan(), ...calls, bash("printf 'a\\0b'"), ...wrapUp]] });
  const texts = results.map(({ text }) => text);
  for (const name of names) expect(texts).toContain(`${name}\0new`);
  expect(texts).toContain("Exit code 0.\na\0b");

  const [fork] = await run.fork();
  expect((await fork.changes()).files.map(({ path }) => path).sort()).toEqual([...names, "done"].sort());
  await fork.apply();
  for (const name of names) expect(contentOf(workspace, name)).toBe(`${name}\0new`);
});

test.concurrent("file tools are confined as commands are, also through a link", async () => {
  const outside = scratch({ "secret.txt": "outside-content" });
  const workspace = scratch();
  fs.symlinkSync(join(outside, "secret.txt"), join(workspace, "link"));
  fs.symlinkSync("loop", join(workspace, "loop"));
  const calls = [read("link"), read(join(outside, "secret.txt")), read("loop"), edit("link", "outside", "x")];
  const { results } = await play({ workspace, turns: [[plan(), ...calls, write("link", "x"), giveUp]] });
  expect(results.slice(1, 5).map(({ isError }) => isError)).toEqual([true, true, true, true]);
  expect(JSON.stringify(results)).not.toContain("outside-content");
  expect(contentOf(outside, "secret.txt")).toBe("outside-content");
});

test.concurrent("secret files and FIFOs stay out, the user is told, and apply leaves them alone", async () => {
  const workspace = scratch({ ".env": "TOKEN=hunter2\n" });
  await execa("mkfifo", [join(workspace, "pipe")]);
  const calls = [bash("cat .env"), write(".env", "TOKEN=mine\n"), bash("mkfifo made")];
  const { run, steps, results } = await play({ workspace, turns: [[plan(), ...calls, ...wrapUp]] });
  expect(steps[0].outcome.leftOut).toEqual([
    { path: ".env", reason: "excluded" },
    { path: "pipe", reason: "special" },
  ]);
  expect(results[1].text).toMatch(/No such file/);
  expect(results[3].text).toMatch(/FIFOs are not kept.*made/);
  await run.apply();
  expect(contentOf(workspace, ".env")).toBe("TOKEN=hunter2\n");
  expect(fs.statSync(join(workspace, "pipe")).isFIFO()).toBe(true);

  const asked = await play({ workspace, exclude: [], turns: [[read(".env"), finish()]] });
  expect(asked.results[0].text).toBe("TOKEN=hunter2\n");
});

test.concurrent("read_file pages through a long file, and says why it cannot read others", async () => {
  const long = Array.from({ length: 9000 }, (_, index) => `line ${index + 1}\n`).join("");
  const files = { long, empty: "", binary: Buffer.from([0xff, 0, 1]), "folder/x": "", wide: "😀".repeat(40_000) };
  const cases = [
    [read("long"), /^line 1\n.*\[Lines 1 to \d+ of 9000\. Read on with offset \d+\.\]$/s],
    [read("long", { offset: 8999 }), /^line 8999\nline 9000\n$/],
    [read("long", { offset: 5, limit: 1 }), /^line 5\n\[Lines 5 to 5 of 9000/],
    [read("long", { offset: 9001 }), /only 9,000 lines/],
    [read("empty"), /empty/],
    [read("binary"), /binary file of 3 bytes/],
    [read("wide"), /characters left out.*read_file with path "result:/s],
    [read("folder"), /not a regular file/],
    [read("/dev/zero"), /not a regular file/],
    [read("missing"), /missing.*No such file/],
  ];
  const { results } = await play({ files, turns: [[...cases.map(([call]) => call), finish()]] });
  expect(results.map(({ text }) => text)).toEqual(cases.map(([, pattern]) => expect.stringMatching(pattern)));
});

test.concurrent.each(["repository", "linked worktree"])("git works in a %s, which stays untouched", async (kind) => {
  const repository = scratch({ "src/a.js": "1\n" });
  await git(repository, "init", "-q");
  await git(repository, "add", ".");
  await git(repository, "commit", "-qm", "first");
  const workspace = kind === "repository" ? repository : join(scratch(), "linked");
  if (workspace !== repository) await git(repository, "worktree", "add", "-q", workspace);
  const before = await fingerprint(join(repository, ".git"));
  const commands = [
    "git mv src lib",
    "echo 2 > b.js && git add b.js && git status --short",
    `git ${IDENTITY.join(" ")} commit -qm second`,
    'hooks=$(git rev-parse --git-path hooks) && mkdir -p "$hooks" && echo exit > "$hooks/pre-commit" && git config a.b c',
    "git log --format=%s",
  ];
  const { run, results } = await play({ workspace, turns: [[plan(), ...commands.map((c) => bash(c)), ...wrapUp]] });
  expect(results.filter(({ isError }) => isError)).toEqual([]);
  expect(results[2].stdout).toBe("A  b.js\nR  src/a.js -> lib/a.js\n");
  expect(results[5].stdout).toBe("second\nfirst\n");

  await run.apply({ all: true });
  expect(contentOf(workspace, "lib/a.js")).toBe("1\n");
  expect(await fingerprint(join(repository, ".git"))).toBe(before);
});

test.concurrent("a 5 MB result, argument or error runs once, and nothing large reaches Temporal", async () => {
  const large = "x".repeat(5_000_000);
  const { run, info, results } = await play({
    turns: [
      plan(),
      bash("echo result >> runs; head -c 5000000 /dev/zero | tr '\\0' x"),
      bash("echo error >> runs; head -c 5000000 /dev/zero | tr '\\0' x >&2; exit 3"),
      bash(`echo argument >> runs # ${large}`),
      write("large", large),
      wrapUp,
    ],
  });
  expect(info.status).toBe("self_checked");
  expect(results.slice(1, 4).map(({ exitCode }) => exitCode)).toEqual([0, 3, 0]);
  expect(Math.max(...results.map(({ text }) => text.length))).toBeLessThan(31_000);
  expect(await shell(run, "cat runs; wc -c < large")).toBe("result\nerror\nargument\n5000000\n");
  expect((await temporal.historyText(run.id)).length).toBeLessThan(100_000);
});

test.concurrent("unknown tools and wrong arguments are answered, and the run goes on", async () => {
  const cases = [
    [{ tool: "python" }, /no tool "python".*bash/],
    [{ tool: "constructor" }, /no tool "constructor"/],
    [{ tool: "bash", args: { comand: "ls" } }, /did you mean "command"/],
    [{ tool: "bash", args: "ls" }, /expected object/],
    [bash("echo \0"), /NUL/],
    [{ tool: "read_file" }, /path: is missing/],
    [{ tool: "prove" }, /commit_plan/],
  ];
  const { info, results } = await play({ turns: [cases.map(([call]) => call), { tool: "finish" }, finish()] });
  expect(results).toMatchObject(cases.map(([, text]) => ({ isError: true, text: expect.stringMatching(text) })));
  expect(info.status).toBe("unchanged");
});

test.concurrent("nothing is kept before a plan, and the model is told so", async () => {
  const calls = [
    write("a", "new"),
    edit("a", "old", "new"),
    bash("echo new > a; touch b ~/c"),
    bash("cat a; ls . ~/c"),
  ];
  const { info, steps, results } = await play({
    files: { a: "old\n" },
    turns: [[...calls, finish()]],
    limits: { attempts: 1 },
  });
  for (const { text } of results.slice(0, 3)) expect(text).toMatch(/plan/);
  expect(results[3].stdout).toBe("old\n.:\na\n");
  expect(new Set(steps.map(({ tree }) => tree)).size).toBe(1);
  expect(info.status).toBe("rejected");
});

test.concurrent("a command that times out keeps its output and files, and leaves no process", async () => {
  const stuck = hold();
  const calls = [bash(`echo so far; touch kept; ${stuck.command}`, 5), bash("ls")];
  const { results } = await play({ turns: [[plan(), ...calls, giveUp]] });
  expect(results[1]).toMatchObject({ isError: true, timedOut: true, stdout: "so far\n" });
  expect(results[2].stdout).toBe("kept\n");
  expect(stuck.pids()).toEqual([]);
});
