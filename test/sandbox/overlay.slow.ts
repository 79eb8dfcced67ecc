import { chmodSync, existsSync, readdirSync, statSync, symlinkSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import { execa } from "execa";
import { Launcher } from "../../activities/sandbox/launcher.ts";
import { probeSandbox } from "../../activities/sandbox/probe.ts";
import { isRoot, repeatAsOtherUser } from "../support/ordinary-user.ts";
import { printed, sh, useSandboxes, worker, writeFiles } from "../support/sandbox.ts";

const { scratch, folder, spec, open } = useSandboxes();
const SYSTEM_PATH = "/usr/bin:/bin";
const says = (text) => `#!/bin/sh\necho ${text}\n`;

describe("what a command is", () => {
  test("the user agent, with no privileges, and nothing of the worker's", async () => {
    const sandbox = await open({ host: { path: SYSTEM_PATH, home: folder() } });
    const script = `id -un; id -u; id -g; pwd; ls /proc/self/fd | xargs; readlink /proc/1/fd/*
      grep -E '^(Cap|NoNewPrivs|Seccomp:)' /proc/self/status | cut -f2 | xargs`;
    const noCapabilities = "0000000000000000 ".repeat(5);
    expect(await sh(sandbox, script)).toEqual(
      printed(`agent\n1000\n1000\n/projects/app\n0 1 2 3\n${noCapabilities}1 2\n`),
    );
    const { stdout } = await sandbox.run({ argv: ["env"], env: { TERM: "xterm", EXTRA: "a=b" } });
    expect(stdout.head.toString().trim().split("\n").sort()).toEqual([
      "EXTRA=a=b",
      "GIT_CONFIG_SYSTEM=/drover/home/.config/git/system",
      "GIT_EDITOR=true",
      "GIT_TERMINAL_PROMPT=0",
      "HOME=/drover/home",
      "LANG=C.UTF-8",
      "LOGNAME=agent",
      "PAGER=cat",
      "PATH=/usr/bin:/bin:/usr/local/bin:/drover/home/.local/bin",
      "TERM=xterm",
      "TMPDIR=/tmp",
      "USER=agent",
      "npm_config_update_notifier=false",
    ]);
  });
});

describe("what a command sees", () => {
  test("a shown folder cannot be changed in any way, and only the sandbox's own mounts are writable", async () => {
    const tools = folder({ tool: says("hi") });
    const before = statSync(join(tools, "tool"));
    const sandbox = await open({ host: { path: `${tools}:${SYSTEM_PATH}`, home: folder() } });
    const changes = ["chmod 000 tool", "touch tool", "touch new", "rm -f tool", "mv tool moved", "truncate -s0 tool"];
    const script = `tool; cd ${tools}; ${changes.map((change) => `${change} 2>/dev/null && echo ${change}`).join(";")}
      awk '$4 ~ /^rw/ { print $2 }' /proc/mounts | sort | xargs`;
    expect(await sh(sandbox, script)).toEqual(printed("hi\n/dev/pts /dev/shm /drover/home /projects/app /tmp\n"));
    expect(statSync(join(tools, "tool"))).toMatchObject({ mode: before.mode, ctimeMs: before.ctimeMs });
  });

  test("PATH entries in the workspace lead to the branch's files, and those around it to nothing", async () => {
    const parent = folder({ sibling: "x", "app/.venv/bin/tool": says("host"), "app/.env": "x" });
    const workspacePath = join(parent, "app");
    const interpreter = folder({ "bin/python3.13": says("python") });
    symlinkSync(join(interpreter, "bin/python3.13"), join(workspacePath, ".venv/bin/python"));
    const sandbox = await open({
      files: { "workspace/.venv/bin/tool": says("branch") },
      workspacePath,
      host: { path: `${workspacePath}/.venv/bin:${parent}:${SYSTEM_PATH}`, home: folder() },
    });
    const script = `tool; ls -A .. .; ${interpreter}/bin/python3.13`;
    expect(await sh(sandbox, script)).toEqual(printed("branch\n.:\n.venv\n\n..:\napp\npython\n"));
  });

  test.each([
    ["/tmp/a/b/app", "/tmp/a/main/.git"],
    ["/tmp/app", "/tmp/app/.git"],
    ["/usr/share/drover-test/app", "/usr/share/drover-test/.git"],
    ["/home/отчёт/a b:c,d/tree", "/home/отчёт/a b:c,d"],
  ])("the workspace can be at %s with git at %s", async (workspacePath, gitPath) => {
    const sandbox = await open({ files: { "workspace/w": "w", "git/g": "g" }, workspacePath, gitPath });
    const script = `pwd; cat w "$GIT/g"; touch w2 "$GIT/g2"; mv /tmp/a /tmp/b 2>/dev/null; ls /usr/share/ >/dev/null`;
    expect(await sh(sandbox, script, { env: { GIT: gitPath } })).toEqual(printed(`${workspacePath}\nwg`));
    expect(await sh(sandbox, "pwd")).toEqual(printed(`${workspacePath}\n`));
    expect(["workspace/w2", "git/g2"].map((name) => existsSync(join(sandbox.root, name)))).toEqual([true, true]);
  });

  test("files in /dev/shm count as memory", async () => {
    const argv = ["sh", "-c", "head -c 20M /dev/zero >/dev/shm/a; sleep 20"];
    expect(await (await open()).run({ argv, limits: { memoryBytes: 10_000_000 } })).toMatchObject({
      exceeded: "memory",
    });
  });

  test.each([
    [[], ""],
    [[".git"], "g\n"],
  ])("with %j writable, a git folder inside a read-only workspace is mounted too", async (writable, stdout) => {
    const sandbox = await open({ files: { "workspace/.git": "" }, gitPath: "/projects/app/main/git", writable });
    expect((await sh(sandbox, "touch w main/w main/git/g; ls main/git; ls w main/w")).stdout).toBe(stdout);
  });

  test("a mount point is never looked up through a link", async () => {
    const [tmpDirectory, outside] = [folder(), folder()];
    symlinkSync(outside, join(tmpDirectory, "a"));
    await expect(open({ tmpDirectory, workspacePath: "/tmp/a/app" })).rejects.toThrow("cannot mount on /tmp/a");
    expect(readdirSync(outside)).toEqual([]);
  });

  test("a worker that is root keeps root's private files in a system folder to itself", async () => {
    const etc = folder({ public: "public\n", private: "SECRET", "closed/file": "SECRET", "closed/app/": "" });
    chmodSync(etc, 0o755);
    chmodSync(join(etc, "private"), 0o640);
    chmodSync(join(etc, "closed"), 0o700);
    const code = `const launcher = await sandboxes.Launcher.start(input.options);
      const sandbox = await launcher.open(input.spec);
      const { stdout } = await sandbox.run({ argv: ["sh", "-c", "cat /etc/public /etc/private /etc/closed/file; pwd"] });
      console.log(stdout.head.toString().trim());
      await launcher.close();`;
    // In a mount namespace of its own, the test's folder stands in for /etc.
    const inNamespace = [isRoot ? "-m" : "-rm", "sh", "-c", 'mount --bind "$0" /etc && exec "$@"', etc];
    const input = { options: scratch.options, spec: spec({ workspacePath: "/etc/closed/app" }) };
    const { stdout } = await execa("unshare", [...inNamespace, ...worker(code, input)]);
    expect(stdout).toBe("public\n/etc/closed/app");
  });
});

describe("layers", () => {
  test("fifty of them stack top first, whatever their paths", async () => {
    const parent = join(folder(), `a:b,c\\ "d'\n${"long".repeat(50)}`);
    const lowerDirectories = Array.from({ length: 50 }, (_, index) =>
      writeFiles(join(parent, String(index)), {
        "workspace/top": `${index}\n`,
        [`workspace/${index}`]: "",
        "home/": "",
      }),
    );
    const [upperDirectory, workDirectory] = ["upper", "work"].map((name) => writeFiles(join(parent, name), {}));
    const sandbox = await open({ lowerDirectories, upperDirectory, workDirectory });
    expect(await sh(sandbox, "cat top; ls | wc -l")).toEqual(printed("0\n51\n"));
  });

  test("after close, the upper directory serves as a layer and the old root names nothing", async () => {
    const first = spec({ files: { "workspace/gone": "", "workspace/src/a": "" } });
    const sandbox = await open({ ...first.files, tmpDirectory: first.tmpDirectory });
    await sh(sandbox, "rm gone; mv src lib; echo kept >/tmp/t");
    await sandbox.close();
    const lowerDirectories = [first.files.upperDirectory, ...first.files.lowerDirectories];
    const next = await open({ lowerDirectories, tmpDirectory: first.tmpDirectory });
    expect(await sh(next, "find . -mindepth 1; cat /tmp/t")).toEqual(printed("./lib\n./lib/a\nkept\n"));
    expect(existsSync(sandbox.root)).toBe(false);
    await expect(sh(sandbox, "true")).rejects.toThrow("closed");
  });

  test("a bad request says what is wrong and harms no other", async () => {
    await expect(open({ lowerDirectories: [] })).rejects.toThrow("1 to 50 layers");
    await expect(open({ lowerDirectories: [join(folder(), "nope")] })).rejects.toThrow(/layer .*nope: No such file/);
    await expect(open({ lowerDirectories: [folder({ "home/": "" })] })).rejects.toThrow("folder workspace");
    await expect(open({ workspacePath: "/" })).rejects.toThrow("cannot be a workspace");
    expect(await sh(await open(), "echo ok")).toEqual(printed("ok\n"));
  });
});

describe("starting", () => {
  const probeWith = async (wrapper, options) => {
    const [program, ...args] = [
      ...wrapper,
      ...worker("console.log((await sandboxes.probeSandbox(input)).problem)", options),
    ];
    return (await execa(program, args)).stdout;
  };

  test("two launchers may compile at once, and the probe leaves nothing behind", async () => {
    const options = { cacheDirectory: folder(), stateDirectory: folder() };
    const [launcher, probe] = await Promise.all([Launcher.start(options), probeSandbox(options)]);
    await launcher.open(spec());
    await launcher.close();
    expect(probe).toEqual({
      ok: true,
      backend: "overlay",
      landlockAbi: expect.any(Number),
      guards: expect.any(Array),
    });
    expect(readdirSync(options.cacheDirectory)).toHaveLength(1);
    expect(readdirSync(options.stateDirectory)).toEqual([]);
  });

  test("the probe names the cause and the cure", async () => {
    const file = join(folder(), "file");
    writeFileSync(file, "");
    const { problem } = await probeSandbox({ ...scratch.options, stateDirectory: join(file, "state") });
    expect(problem).toMatch(/not a directory.*can be written/);

    const noCompiler = probeWith(["env", `PATH=${folder()}`], { ...scratch.options, cacheDirectory: folder() });
    // Both limits hold only inside namespaces that the test makes.
    const inNamespace = (script) => [
      "unshare",
      "-rm",
      "sh",
      "-c",
      `${script} && exec unshare --map-user=1 --map-group=1 "$@"`,
      "sh",
    ];
    const noNamespaces = probeWith(inNamespace("echo 1 >/proc/sys/user/max_user_namespaces"), scratch.options);
    const overlay = folder({ "l/": "", "u/": "", "w/": "", "m/": "" });
    const mount = `mount -t overlay -o userxattr,lowerdir=${overlay}/l,upperdir=${overlay}/u,workdir=${overlay}/w x ${overlay}/m`;
    const onOverlay = probeWith(inNamespace(mount), { ...scratch.options, stateDirectory: `${overlay}/m/state` });
    expect(await Promise.all([noCompiler, noNamespaces, onOverlay])).toEqual([
      expect.stringMatching(/no `cc` on PATH.*apt install/),
      expect.stringMatching(/cannot create namespaces.*user namespaces/i),
      expect.stringMatching(/is on overlayfs. Set DROVER_HOME/),
    ]);
  });
});

repeatAsOtherUser(import.meta.url);
