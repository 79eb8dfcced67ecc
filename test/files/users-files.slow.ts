// Whole runs, through the CLI, of a user with a home and git settings of their own.
import fs from "node:fs";
import { join } from "node:path";
import { execa } from "execa";
import { readSettings } from "../../store/settings/settings.ts";
import { bash, CLI, cli, eventually, hold, plan, script, wrapUp } from "../support/drover.ts";
import { read } from "../support/files.ts";
import { repeatWithStacks, stackEnv } from "../support/own-stacks.ts";
import { scratch } from "../support/shared-stack.ts";
import { gitUser, LFS } from "./git-user.ts";

const TOKEN = "s3cr3t-t0ken";
/** Git's protocol for a long-running filter, in which lists of packets end with 0000. */
const UPPER_FILTER = `import sys
def take():
    size = int(sys.stdin.buffer.read(4) or sys.exit(), 16)
    return sys.stdin.buffer.read(size - 4) + take() if size else b""
def give(*packets):
    sys.stdout.buffer.write(b"".join(b"%04x%s" % (len(each) + 4, each) for each in packets) + b"0000")
    sys.stdout.flush()
take(); give(b"git-filter-server", b"version=2"); take(); give(b"capability=clean")
while take():
    content = take(); give(b"status=success"); give(content.upper()); give()
`;

describe.each(["overlay", "directory"])("on %s", (backend) => {
  const user = gitUser(scratch, { global: LFS, files: { ".config/git/ignore": "*.private\n" } });
  const env = {
    ...user.env,
    ...stackEnv(backend),
    XDG_CACHE_HOME: join(readSettings(process.env).cacheDirectory, ".."),
  };
  const drover = (cwd: string, ...args: string[]) => cli(args, { cwd, env });
  const ok = async (cwd: string, ...args: string[]) => {
    const result = await drover(cwd, ...args);
    if (result.failed) throw new Error(result.message);
    return result.stdout;
  };
  const turns = (command: string) => [plan(), bash(command), ...wrapUp];
  const run = async (cwd: string, command: string, ...flags: string[]): Promise<string> =>
    JSON.parse(await ok(cwd, "run", "Do it.", "--json", "--model", script(turns(command)), ...flags)).id;
  const last = async (cwd: string) => JSON.parse(await ok(cwd, "show", "last", "--json")).id;
  afterAll(() => drover(scratch(), "down"));

  test("`last` is the project's own, and `apply` refuses another project's", async () => {
    const [a, b] = [user.repository({ "src/a": "" }), scratch({ "src/b": "" })];
    const [inA, inB] = [await run(a, "echo A >changed"), await run(b, "echo B >changed")];
    expect([await last(join(a, "src")), await last(join(b, "src")), await last(scratch())]).toEqual([inA, inB, inB]);
    expect(await drover(user.repository(), "apply", "last")).toMatchObject({
      exitCode: 1,
      stderr: expect.stringContaining(`drover apply ${inB.slice(0, 8)}`),
    });
    await ok(a, "apply", "last");
    expect([read(a, "changed"), fs.readdirSync(b)]).toEqual(["A\n", ["src"]]);
  });

  test("git in the run loses no content, keeps what is ignored and shows no token", async () => {
    const setUp = `git lfs track '*.bin'; git remote add origin https://me:${TOKEN}@git.example/app.git`;
    const directory = user.repository({ "a.bin": "content\n", "a.private": "mine\n", "b.private": "mine\n" }, setUp);
    const id = await run(
      directory,
      "echo x >>a.bin; git checkout -- a.bin; git clean -fd; echo x >>b.private; git remote -v",
    );
    const log = await ok(directory, "log", id, "--json");
    expect(log).toContain("https://git.example/app.git");
    expect(log).not.toContain(TOKEN);
    await ok(directory, "export", "last", "--branch", "agent");
    await ok(directory, "apply", "last");
    expect(user.sh(directory, "git diff --name-only main agent; cat a.bin *.private")).toBe(
      "done\ncontent\nmine\nmine",
    );
  });

  test("an export runs the user's filter as it was, and never on the host", async () => {
    const marker = join(scratch(), "ran");
    const filter = `touch ${marker} 2>/dev/null; tr a-z n-za-m\n`;
    const setUp = "git config filter.rot.clean 'sh rot.sh'; git config filter.rot.smudge 'tr a-z n-za-m'";
    const files = { "rot.sh": filter, ".gitattributes": "*.txt filter=rot\n", "it's.txt": "one\n" };
    const directory = user.repository(files, setUp);
    await run(directory, `echo two >>"it's.txt"; echo new >new.txt; echo 'echo spoilt' >>rot.sh`);
    fs.rmSync(marker);
    await ok(directory, "export", "last", "--branch", "agent");
    const patch = `${await ok(directory, "export", "last", "--patch")}\n`;
    expect(fs.existsSync(marker)).toBe(false);
    expect(user.sh(directory, `git show "agent:it's.txt" agent:new.txt`)).toBe("bar\ngjb\narj");
    expect(user.sh(directory, "git apply -; cat *.txt", Buffer.from(patch))).toBe("one\ntwo\nnew");
  });

  test("an export speaks to a filter that is a process, and refuses one that fails or keeps the content", async () => {
    const setUp = "git config filter.own.process 'python3 upper.py'";
    const directory = user.repository({ "upper.py": UPPER_FILTER, ".gitattributes": "*.txt filter=own\n" }, setUp);
    await run(directory, "echo new >new.txt");
    await ok(directory, "export", "last", "--branch", "agent");
    expect(user.sh(directory, "git show agent:new.txt")).toBe("NEW");
    for (const [command, reason] of [
      ["echo no key >&2; false", "no key"],
      ["tee .git/kept | cksum", "outside the commit"],
    ]) {
      user.sh(directory, `git config --remove-section filter.own; git config filter.own.clean '${command}'`);
      expect((await drover(directory, "export", "last", "--branch", "other")).stderr).toMatch(
        new RegExp(`"own".*${reason}.*drover apply`),
      );
    }
  });

  test("a folder that is renamed during the run, and then moved, is found in its new places", async () => {
    const [first, far, copy] = [
      user.repository({ a: "a\n", b: "b\n", "src/c": "" }),
      join(scratch(), "far"),
      join(scratch(), "copy"),
    ];
    const waiting = hold();
    const running = run(first, `${waiting.command}; echo changed >a`);
    await waiting.reached();
    fs.renameSync(first, `${first}-renamed`);
    await waiting.release();
    const id = await running;
    expect(await ok(scratch(), "apply", id)).toContain(`${first}-renamed`);

    fs.renameSync(`${first}-renamed`, far);
    expect((await drover(scratch(), "apply", id)).stderr).toMatch(/is gone.*its new place/);
    await ok(far, "apply", "last", "--undo");
    await ok(far, "export", "last", "--branch", "agent");
    expect(user.sh(far, "cat a; git show agent:a")).toBe("a\nchanged");

    // As a move to another disk does.
    user.sh("/", `cp -a ${far} ${copy}; rm -rf ${far}`);
    await ok(copy, "apply", id);
    expect(read(copy, "a")).toBe("changed\n");
  });

  test("a branch tells of the task and of each follow-up that it holds", async () => {
    const directory = user.repository({ a: "" });
    const more = (name: string) => [plan({ type: "file", path: name }), bash(`touch ${name}`), ...wrapUp.slice(1)];
    const model = script([...more("one"), ...more("two"), ...more("three")]);
    const { head } = JSON.parse(await ok(directory, "run", "Add one.", "--json", "--model", model));
    const message = async (branch: string) => {
      await ok(directory, "export", "last", "--branch", branch);
      return user.sh(directory, `git log -1 --format=%B ${branch} | grep Add`);
    };
    await ok(directory, "continue", "last", "Add what is taken back.");
    await ok(directory, "revert", `last@${head}`);
    await ok(directory, "continue", "last", "Add two.");
    expect(await message("both")).toBe("Add one.\nFollow-up: Add two.");
    await ok(directory, "apply", "last");
    await ok(directory, "continue", "last", "Add three.", "--sync");
    expect(await message("rest")).toBe("Add three.");
  });

  test("Ctrl-C leaves nothing behind, or says how to finish", async () => {
    const directory = user.repository({ a: "" });
    await run(directory, "mkdir many; for n in $(seq 1500); do echo $n >many/$n; done");
    const [TMPDIR, place] = [scratch(), scratch()];
    const interrupted = async (begun: string, ...args: string[]) => {
      const options = { cwd: directory, env: { ...env, TMPDIR }, reject: false, detached: true };
      const command = execa(process.execPath, [CLI, ...args], options);
      const watcher = fs.watch(begun, () => (watcher.close(), process.kill(-command.pid!, "SIGINT")));
      const { exitCode, stderr } = await command;
      expect(exitCode).toBe(130);
      return stderr;
    };
    expect(await interrupted(place, "checkout", "last", join(place, "copy"))).toBe("drover: Interrupted.");
    expect(await interrupted(TMPDIR, "export", "last", "--branch", "agent")).toBe("drover: Interrupted.");
    expect(user.sh(directory, `ls -A ${TMPDIR}; ls -A ${place}; git branch`)).toBe("* main");
    expect(await interrupted(directory, "apply", "last")).toMatch(
      /^drover: Interrupted.*`drover apply \S+`.*--undo.*$/,
    );
    expect(user.sh(directory, "find . -name '.drover*'")).toBe("");
    await ok(directory, "apply", "last");
    expect(fs.readdirSync(join(directory, "many"))).toHaveLength(1500);
  });

  test("no folder in the home is read-only after a run, or after `down` in the middle of one", async () => {
    const locked = () => execa("find", [env.DROVER_HOME, "-type", "d", "!", "-perm", "-700"], { reject: false });
    const lock = "mkdir -p ~/cache/in /tmp/own/in; chmod -R 555 ~/cache /tmp/own";
    await run(user.repository(), lock);
    await eventually(async () => (await locked()).stdout === "");
    const waiting = hold();
    const model = script([plan(), bash(lock), bash(`mkdir -m 555 more; ${waiting.command}`)]);
    await ok(user.repository(), "run", "Do it.", "--detach", "--model", model);
    await waiting.reached();
    await ok(scratch(), "down");
    expect((await locked()).stdout).toBe("");
  });
});

repeatWithStacks(import.meta.url);
