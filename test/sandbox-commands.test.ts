import { randomBytes } from "node:crypto";
import { chmodSync, existsSync, readdirSync, readFileSync, statSync, symlinkSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import { setTimeout as sleep } from "node:timers/promises";
import { execa } from "execa";
import fc from "fast-check";
import { Capture } from "../activities/sandbox/capture.ts";
import { repeatAsOtherUser } from "./support/ordinary-user.ts";
import { printed, sh, uniqueSleep, until, useSandboxes } from "./support/sandbox.ts";

const { folder, open } = useSandboxes();
const python = (sandbox, code) => sh(sandbox, "python3 -", { stdin: Buffer.from(code) });

describe("ordinary work", () => {
  test("git can commit and move a folder from a lower layer", async () => {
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
print(os.read(leader, 2), os.ttyname(follower))`;
    expect(await python(await open(), code)).toEqual(printed("[1, 2]\nb'hi' /dev/pts/0\n"));
  });

  test("npx tsx runs a file", async () => {
    const lower = folder({
      "home/": "",
      "workspace/a.ts": "console.log(1 as number)",
      "workspace/node_modules/.bin/": "",
    });
    const packages = join(lower, "workspace/node_modules");
    await execa("cp", ["-r", "tsx", "esbuild", "@esbuild", packages], { cwd: "node_modules" });
    symlinkSync("../tsx/dist/cli.mjs", join(packages, ".bin/tsx"));
    const result = await sh(await open({ lowerDirectories: [lower] }), "npx --offline tsx a.ts");
    expect(result).toMatchObject({ exitCode: 0, stdout: "1\n" });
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

  test("the worker and the commands see each other's writes, and the layer does not change", async () => {
    const lower = folder({ "workspace/a": "old", "home/": "" });
    const sandbox = await open({ lowerDirectories: [lower] });
    writeFileSync(join(sandbox.root, "workspace/b"), "from the worker");
    expect(await sh(sandbox, "cat b >a; cat b >~/c")).toEqual(printed(""));
    expect(readFileSync(join(sandbox.root, "workspace/a"), "utf8")).toBe("from the worker");
    expect(readFileSync(join(sandbox.root, "home/c"), "utf8")).toBe("from the worker");
    expect(readFileSync(join(lower, "workspace/a"), "utf8")).toBe("old");
  });
});

describe("endings", () => {
  test.each([
    [["sh", "-c", "exit 7"], 7, /^$/],
    [["sh", "-c", "kill -TERM $$"], 143, /^$/],
    [["sh", "-c", "kill -KILL 1; kill -TERM 0"], 143, /^$/],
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
    const script = `setsid ${child.script} & until grep -q ^sleep /proc/$!/cmdline; do :; done; echo ok`;
    expect(await sh(await open(), script)).toEqual(printed("ok\n"));
    expect(child.find()).toBeUndefined();
  });

  test("a timeout kills a tree that ignores SIGTERM, and keeps its output", async () => {
    const child = uniqueSleep();
    const argv = ["sh", "-c", `trap "" TERM; echo so far; setsid ${child.script} & wait`];
    const result = await (await open()).run({ argv, timeoutMs: 1000 });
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
    const argv = ["sh", "-c", "echo start; yes | head -c 100000000; echo end"];
    const { stdout } = await (await open()).run({ argv, keepBytes: 12 });
    expect(stdout).toEqual({ head: Buffer.from("start\n"), tail: Buffer.from("y\nend\n"), totalBytes: 100_000_010 });
  });

  test("what is kept does not depend on how the stream was cut", () => {
    const property = fc.property(fc.array(fc.uint8Array()), fc.nat(40), (chunks, keepBytes) => {
      const [capture, whole] = [new Capture(keepBytes), Buffer.concat(chunks)];
      for (const chunk of chunks) capture.add(Buffer.from(chunk));
      const head = whole.subarray(0, Math.ceil(keepBytes / 2));
      const tail = whole.subarray(Math.max(head.length, whole.length - Math.floor(keepBytes / 2)));
      expect(capture.result()).toEqual({ head, tail, totalBytes: whole.length });
    });
    fc.assert(property, { seed: 1 });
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

describe("renaming a folder from a lower layer", () => {
  const files = { "workspace/src/a": "a", "workspace/src/locked/deep/b": "b", "workspace/src/empty/": "" };
  const describeTree = (name) => `cd ${name} && find . -printf '%p %y %m %T@ %l\\n' | sort && cat a locked/deep/b`;

  test("keeps content, modes, times, links and open files", async () => {
    const lower = folder({ ...files, "home/": "" });
    symlinkSync("nowhere", join(lower, "workspace/src/link"));
    chmodSync(join(lower, "workspace/src/a"), 0o440);
    for (const name of ["locked/deep", "locked"]) chmodSync(join(lower, "workspace/src", name), 0o555);
    const sandbox = await open({ lowerDirectories: [lower] });
    const before = await sh(sandbox, describeTree("src"));
    expect(await sh(sandbox, `node -e 'fs.renameSync("src", "lib")' && ls -A`)).toEqual(printed("lib\n"));
    expect(await sh(sandbox, describeTree("lib"))).toEqual(before);

    const code = `
import os
log = open("src/log", "w")
os.rename("/projects/app/src/", "lib", dst_dir_fd=os.open(".", os.O_RDONLY))
log.write("still open"); log.close()
print(open("lib/log").read())`;
    expect(await python(await open({ files }), code)).toEqual(printed("still open\n"));
  });

  test("swaps two folders, and gives the kernel's own errors", async () => {
    const code = `
import ctypes, errno, os
for target in ["other", "src/empty/x", "/tmp/x", "missing/x"]:
    try: os.rename("src", target)
    except OSError as error: print(errno.errorcode[error.errno])
print(ctypes.CDLL(None).renameat2(-100, b"src", -100, b"other", 2), os.listdir("src"), sorted(os.listdir()))`;
    const sandbox = await open({ files: { ...files, "workspace/other/c": "c" } });
    expect(await python(sandbox, code)).toEqual(
      printed("ENOTEMPTY\nEINVAL\nEXDEV\nENOENT\n0 ['c'] ['other', 'src']\n"),
    );
  });

  test("loses nothing when it fails midway", async () => {
    // A mount point cannot be moved.
    const sandbox = await open({
      files: { ...files, "workspace/src/locked/mounted/": "" },
      gitPath: "/projects/app/src/locked/mounted",
    });
    const before = await sh(sandbox, `ls -A; ${describeTree("src")}`);
    expect((await python(sandbox, `import os; os.rename("src", "lib")`)).stderr).toMatch(/busy/);
    expect(await sh(sandbox, `ls -A; ${describeTree("src")}`)).toEqual(before);
  });

  test("is not interrupted by signals that arrive during the copy", async () => {
    const many = Object.fromEntries(Array.from({ length: 500 }, (_, index) => [`workspace/src/${index}`, "x"]));
    const code = `
import os, signal, threading
signal.signal(signal.SIGUSR1, lambda *_: None)
def pester(target):
    while os.stat("src").st_nlink != 1: pass # An overlay's way of saying that the copy has begun.
    for _ in range(100): signal.pthread_kill(target, signal.SIGUSR1)
threading.excepthook = lambda _: None
threading.Thread(target=pester, args=[threading.get_ident()], daemon=True).start()
os.rename("src", "lib")
print(len(os.listdir("lib")))`;
    expect(await python(await open({ files: many }), code)).toEqual(printed("500\n"));
  });
});

repeatAsOtherUser(import.meta.url);
