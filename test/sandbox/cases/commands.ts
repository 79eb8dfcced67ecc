import { randomBytes } from "node:crypto";
import { existsSync, readdirSync, readFileSync, statSync } from "node:fs";
import { join } from "node:path";
import { setTimeout as sleep } from "node:timers/promises";
import { ancestorOf, printed, python, sh, uniqueSleep, until } from "../../support/sandbox.ts";
import { printWhatWorks } from "./host.ts";

export function describeCommands({ scratch, open }) {
  describe("ordinary work", () => {
    test("modes, times and attributes of its own files can be changed in every way", async () => {
      const code = `
import os
open("a", "w").close(); os.symlink("a", "link"); fd = os.open("a", os.O_RDONLY)
os.chmod("link", 0o700); os.fchmod(fd, 0o750); os.chmod(f"/proc/self/fd/{fd}", 0o751)
os.chown("a", -1, os.getgid()); os.utime(fd, (1, 2)); os.utime("link", (3, 4), follow_symlinks=False)
os.setxattr("a", "user.a", b"1"); os.setxattr(fd, "user.b", b""); os.removexattr("link", "user.a")
print(oct(os.stat("a").st_mode), os.stat("a").st_mtime, os.lstat("link").st_mtime, os.listxattr("a"))`;
      const sandbox = await open();
      expect(await python(sandbox, code)).toEqual(printed("0o100751 2.0 4.0 ['user.b']\n"));
      expect(await sh(sandbox, "cp -a a link ~ && tar c a link | tar x -C $TMPDIR")).toEqual(printed(""));
    });

    test("Unix sockets work in TMPDIR, in the workspace and by abstract name", async () => {
      const code = `
import os, socket
for name in [os.environ["TMPDIR"] + "/" + "s" * 50, "relative", b"\\0abstract"]:
    server, client = socket.socket(socket.AF_UNIX), socket.socket(socket.AF_UNIX)
    server.bind(name); server.listen(); client.connect(name); client.send(b"hi"); client.close()
    print(server.accept()[0].makefile().read())`;
      expect(await python(await open(), code)).toEqual(printed("hi\nhi\nhi\n"));
    });

    test("a command can signal, renice and limit its own processes", async () => {
      const script = `set -em; sleep 60 & renice 5 $! >/dev/null; renice 6 -g $! >/dev/null; prlimit -p $! --core=0; taskset -pc 0 $! >/dev/null
      kill -0 $!; kill -- -$!; wait $! 2>/dev/null || echo $?`;
      expect(await sh(await open(), script)).toMatchObject({ exitCode: 0, stdout: "143\n" });
    });

    test("a command cannot lower its init's limits or priority, through any of its threads", async () => {
      const attempts = [
        "resource.prlimit(id, resource.RLIMIT_NOFILE, (0, 0))",
        "os.setpriority(os.PRIO_PROCESS, id, 19)",
        "os.sched_setscheduler(id, os.SCHED_IDLE, os.sched_param(0))",
        "os.sched_setaffinity(id, {0})",
      ];
      const code = `import os, resource
ids = os.listdir(f"/proc/{os.getppid()}/task"); print(len(ids) > 1)
for id in map(int, ids):${printWhatWorks(attempts).replaceAll("\n", "\n    ")}`;
      expect(await python(await open(), code)).toEqual(printed("True\n"));
    });

    test("git can commit and move a folder", async () => {
      const sandbox = await open({ files: { "workspace/src/deep/a.txt": "a" } });
      const script = `git init -q -b main . && git config user.name A && git config user.email a@example.com &&
      git add . && git commit -qm one && git mv src lib && git status --short`;
      expect(await sh(sandbox, script)).toEqual(printed("R  src/deep/a.txt -> lib/deep/a.txt\n"));
    });

    test("Python has process pools and terminals", async () => {
      const code = `
import multiprocessing, os
with multiprocessing.get_context("fork").Pool(2) as pool: print(pool.map(abs, [-1, -2]))
leader, follower = os.openpty()
os.write(follower, b"hi")
print(os.read(leader, 2), os.ttyname(follower)[:9])`;
      expect(await python(await open(), code)).toEqual(printed("[1, 2]\nb'hi' /dev/pts/\n"));
    });

    test("temporary folders, process substitution and the streams' paths work", async () => {
      const script = `set -e; touch "$(mktemp -d)/x"; cat <(echo x) >/dev/null
      echo a >/dev/stdout; echo b >/dev/stderr; echo c >/dev/fd/1; cat /dev/stdin; yes | head -1`;
      expect(await sh(await open(), script)).toEqual({ exitCode: 0, stdout: "a\nc\ny\n", stderr: "b\n" });
    });

    test("a command reaches a service on the sandbox's own loopback", async () => {
      const [sandbox, other] = [await open(), await open()];
      const stop = new AbortController();
      const server = `require("http").createServer((_, response) => response.end("hi")).listen(8123)`;
      const service = sandbox.run({ argv: ["node", "-e", server], signal: stop.signal });
      await until(() => sandbox.isListening(8123));
      expect([await sandbox.isListening(8124), await other.isListening(8123)]).toEqual([false, false]);
      const client = `fetch("http://localhost:8123").then((response) => response.text()).then(console.log)`;
      expect(await sh(sandbox, `node -e '${client}'`)).toEqual(printed("hi\n"));
      stop.abort(new Error("enough"));
      await expect(service).rejects.toThrow("enough");
      expect(await sandbox.isListening(8123)).toBe(false);
    });
  });

  describe("endings", () => {
    test.each([
      [["sh", "-c", "exit 7"], 7, /^$/],
      [["sh", "-c", "kill -TERM $$"], 143, /^$/],
      [["sh", "-c", "kill -KILL $PPID 2>/dev/null; kill -TERM 0"], 143, /^$/],
      [["./missing"], 127, /missing: command not found/],
      [["/etc/passwd"], 126, /Permission denied/],
      [["echo", "a\0b"], 126, /NUL/],
      [["echo", "x".repeat(3_000_000)], 126, /too long/i],
    ])("exit code %#", async (argv, exitCode, message) => {
      const result = await (await open()).run({ argv });
      expect(result).toMatchObject({ exitCode, timedOut: false });
      expect(result.stderr.head.toString()).toMatch(message);
    });

    test("a child in a session of its own ends with its command", async () => {
      const child = uniqueSleep();
      const script = `setsid ${child.script} & until grep -qx sleep /proc/$!/comm; do :; done; echo ok`;
      expect(await sh(await open(), script)).toEqual(printed("ok\n"));
      expect(child.find()).toBeUndefined();
    });

    test("a timeout kills a tree that ignores SIGTERM, and keeps its output", async () => {
      const child = uniqueSleep();
      const argv = ["sh", "-c", `trap "" TERM; echo so far; setsid ${child.script} & wait`];
      const sandbox = await open();
      let result = await sandbox.run({ argv, timeoutMs: 1000 });
      // On a busy machine the shell may not have begun by then.
      if (result.stdout.head.length === 0) result = await sandbox.run({ argv, timeoutMs: 10_000 });
      expect(result).toMatchObject({ exitCode: 137, timedOut: true, stdout: { head: Buffer.from("so far\n") } });
      expect(child.find()).toBeUndefined();
    });

    test("an abort rejects once the tree is dead, even if the reader is stuck", async () => {
      const [sandbox, child, stop] = [await open(), uniqueSleep(), new AbortController()];
      const onOutput = () => new Promise(() => {});
      const running = sh(sandbox, `${child.script} & yes`, { signal: stop.signal, onOutput });
      await until(child.find);
      stop.abort("why");
      await expect(running).rejects.toBe("why");
      expect(child.find()).toBeUndefined();
      await expect(sh(sandbox, "touch late", { signal: stop.signal })).rejects.toBe("why");
      expect(readdirSync(join(sandbox.root, "workspace"))).toEqual([]);
    });

    test("a reader that throws ends the command with its error", async () => {
      const onOutput = () => Promise.reject(new Error("disk full"));
      await expect(sh(await open(), "yes", { onOutput })).rejects.toThrow("disk full");
    });
  });

  describe("streams", () => {
    test("any bytes pass through, in commands that run at once", async () => {
      const sandbox = await open();
      const inputs = Array.from({ length: 8 }, () => randomBytes(500_000));
      const results = await Promise.all(inputs.map((stdin) => sandbox.run({ argv: ["cat"], stdin })));
      expect(results.map(({ stdout }, index) => stdout.head.equals(inputs[index]))).toEqual(inputs.map(() => true));
      expect(await sh(sandbox, "printf 'a\\0b'; cat")).toEqual(printed("a\0b"));
      expect(await sh(sandbox, "true", { stdin: inputs[0] })).toEqual(printed(""));
    });

    test("a flood is counted, and only its two ends are kept", async () => {
      const argv = ["sh", "-c", "echo start; yes | head -c 20000000; echo end"];
      const { stdout } = await (await open()).run({ argv, keepBytes: 12 });
      expect(stdout).toEqual({ head: Buffer.from("start\n"), tail: Buffer.from("y\nend\n"), totalBytes: 20_000_010 });
    });

    test("a slow reader holds the command back and misses nothing", async () => {
      const sandbox = await open();
      let release;
      let seenBytes = 0;
      const gate = new Promise((resolve) => (release = resolve));
      const onOutput = (_stream, chunk) => ((seenBytes += chunk.length), gate);
      const running = sh(sandbox, "head -c 20000000 /dev/zero; touch done", { onOutput });
      await until(() => seenBytes > 0);
      await sleep(200);
      expect(existsSync(join(sandbox.root, "workspace/done"))).toBe(false);
      release();
      await running;
      expect(seenBytes).toBe(20_000_000);
    });
  });

  describe("pausing", () => {
    test("writers stand still, new commands wait, and all go on afterwards", async () => {
      const sandbox = await open({ files: { "workspace/log": "" } });
      const size = () => statSync(join(sandbox.root, "workspace/log")).size;
      const loop = "until [ -e stop ]; do /bin/echo x >>log; done";
      const writers = [sh(sandbox, `(${loop}) & ${loop}; wait`), sh(sandbox, `sh -c '${loop}'`)];
      for (let round = 0; round < 10; round++) {
        const late = [];
        const pausedSize = await sandbox.whilePaused(async () => {
          const before = size();
          late.push(sh(sandbox, "echo y >>log"));
          await sleep(20);
          expect(size()).toBe(before);
          return before;
        });
        await Promise.all(late);
        await until(() => size() > pausedSize + 2);
      }
      await expect(sandbox.whilePaused(() => Promise.reject(new Error("no")))).rejects.toThrow("no");
      await sh(sandbox, "touch stop");
      expect(await Promise.all(writers)).toEqual([printed(""), printed("")]);
    });

    test("a connect that waits for a paused server counts as stopped, and its other threads stop", async () => {
      const code = `
import os, socket, threading, time
server = socket.socket(socket.AF_UNIX); server.bind("s"); server.listen(0)
socket.socket(socket.AF_UNIX).connect("s")
def serve():
    while not open(f"/proc/{os.getpid()}/syscall").read().startswith("${process.arch === "x64" ? 42 : 203} "): time.sleep(0.005)
    while not os.path.exists("go"): open("log", "a").write("x"); time.sleep(0.002)
    server.accept()
threading.Thread(target=serve).start()
socket.socket(socket.AF_UNIX).connect("s"); print("connected")`;
      const sandbox = await open({ files: { "workspace/log": "" } });
      const size = () => statSync(join(sandbox.root, "workspace/log")).size;
      const running = python(sandbox, code);
      await until(() => size() > 5);
      await sandbox.whilePaused(async () => {
        const before = size();
        await sleep(30);
        expect(size()).toBe(before);
      });
      await sh(sandbox, "touch go");
      expect(await running).toEqual(printed("connected\n"));
    });

    test("a parent that waits in vfork counts as stopped, and what was stopped stays so", async () => {
      const source = `#include <unistd.h>\nint main(void) { if (!vfork()) { write(1, "x", 1); pause(); } }`;
      const [sandbox, child] = [await open({ files: { "workspace/a.c": source } }), uniqueSleep()];
      let isWaiting = false;
      const script = `${child.script} & cc -w a.c && kill -STOP $! && ./a.out`;
      const running = sh(sandbox, script, { onOutput: () => void (isWaiting = true) }).catch((error) => error);
      await until(() => isWaiting && child.find()?.state === "T");
      await sandbox.whilePaused(async () => {});
      expect(child.find().state).toBe("T");
      await sandbox.close();
      expect((await running).message).toBe("The sandbox was closed.");
    });
  });

  describe("deaths", () => {
    test("a command and its children die when all the launcher's processes are killed at once", async () => {
      const [sandbox, child] = [await open(), uniqueSleep()];
      const running = sh(sandbox, `${child.script} & wait`).catch((error) => error);
      await until(child.find);
      const victims = [2, 3, 4].map((generations) => ancestorOf(child.find(), generations));
      for (const { argv } of victims) expect(argv).toContain(scratch.options.cacheDirectory);
      // Stopped first, so that none can clean up after another.
      for (const signal of ["SIGSTOP", "SIGKILL"]) for (const { pid } of victims) process.kill(pid, signal);
      expect((await running).message).toBe("The sandbox has died.");
      await until(() => child.find() === undefined);
    });

    test.each([
      ["init", 1],
      ["holder", 2],
      ["launcher", 3],
    ])("when the %s is killed, commands reject and the next sandbox works", async (_name, generations) => {
      const [sandbox, child] = [await open({ files: { "workspace/a": "a" } }), uniqueSleep()];
      const running = sh(sandbox, `exec ${child.script}`).catch((error) => error);
      await until(child.find);
      const victim = ancestorOf(child.find(), generations);
      expect(victim.argv).toContain(scratch.options.cacheDirectory);
      process.kill(victim.pid, "SIGKILL");

      expect((await running).message).toBe("The sandbox has died.");
      await until(() => child.find() === undefined);
      if (generations > 1) await expect(sh(sandbox, "true")).rejects.toThrow("died");
      expect(await Promise.all([1, 2].map(async () => sh(await open(), "ls")))).toEqual([printed(""), printed("")]);
      expect(readFileSync(join(sandbox.root, "workspace/a"), "utf8")).toBe("a");
    });
  });
}
