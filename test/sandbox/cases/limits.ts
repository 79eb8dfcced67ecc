import { appendFileSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import { execa } from "execa";
import { ancestorOf, printed, sh, uniqueSleep, until } from "../../support/sandbox.ts";

const MEGABYTE = 2 ** 20;

const AFTER_MAIN_THREAD = `
import ctypes, os, threading, time
def grow():
    while ") Z" not in open("/proc/self/stat").read(): time.sleep(0.005)
    a = b"x" * 70_000_000; time.sleep(20)
threading.Thread(target=grow).start(); ctypes.CDLL(None).pthread_exit(0)`;

const DETACHED_SEGMENTS = `
import ctypes
c = ctypes.CDLL(None); c.shmat.restype = ctypes.c_void_p
for i in range(14):
    address = c.shmat(c.shmget(0, 5_000_000, 0o600), None, 0)
    ctypes.memset(address, 1, 5_000_000); c.shmdt(ctypes.c_void_p(address))`;

export function describeLimits({ backend, folder, open }) {
  describe("limits", () => {
    const limits = { processes: 12, memoryBytes: 48 * MEGABYTE, diskBytes: 4 * MEGABYTE, outputBytes: 10_000 };

    test.each([
      ["processes", "for i in $(seq 20); do (setsid $SLEEP &); done"],
      ["processes", "f() { if (($1)); then f $(($1 - 1)) & f $(($1 - 1)) & fi; $SLEEP; }; f 5"],
      ["memory", `python3 -c 'import time; a = b"x" * 70_000_000; time.sleep(20)'`],
      ["memory", `python3 -c '${AFTER_MAIN_THREAD}'`],
      [
        "memory",
        `python3 -c 'import os, time; os.posix_fallocate(os.memfd_create("a"), 0, 70_000_000); time.sleep(20)'`,
      ],
      ...(backend === "overlay" ? [["memory", `python3 -c '${DETACHED_SEGMENTS}'`]] : []),
      ["disk", "mkdir a; exec 3>a/b; chmod 600 a; head -c 6M /dev/zero >&3"],
      ["disk", "deep=$(printf 'a/%.0s' $(seq 300)); mkdir -p $deep; head -c 6M /dev/zero >$deep/b"],
      ["disk", "head -c 3M /dev/zero >a; head -c 3M /dev/zero >$TMPDIR/a"],
      ["disk", "exec 3>a; rm a; head -c 6M /dev/zero >&3"],
      ["output", "seq 100000 >&2"],
    ])("past the limit on %s, the whole tree is killed and the sandbox goes on (%#)", async (exceeded, script) => {
      const [sandbox, child] = [await open(), uniqueSleep()];
      const argv = ["bash", "-c", `${script}; $SLEEP`];
      // Files are measured when free space falls, and another test's clean-up can hide the fall that this one causes.
      const filler = join(folder(), "filler");
      const filling =
        exceeded === "disk" && setInterval(() => appendFileSync(filler, Buffer.alloc(5 * MEGABYTE)), 1000);
      const result = await sandbox
        .run({ argv, limits, env: { SLEEP: child.script }, timeoutMs: 20_000 })
        .finally(() => clearInterval(filling));
      expect(result).toMatchObject({ exitCode: 137, timedOut: false, exceeded });
      expect(child.find()).toBeUndefined();
      expect(await sh(sandbox, "echo ok", { limits })).toEqual(printed("ok\n"));
    });

    test("a command that fills the disk and exits at once is caught", async () => {
      const result = await (await open()).run({ argv: ["fallocate", "-l", "64M", "a"], limits });
      expect(result.exceeded).toBe("disk");
    });

    test("what is written below an old folder that cannot be listed counts", async () => {
      const sandbox = await open();
      await sh(sandbox, "mkdir -p a/b; chmod 300 a; sleep 0.02");
      const result = await sandbox.run({ argv: ["fallocate", "-l", "64M", "a/b/c"], limits });
      expect(result.exceeded).toBe("disk");
    });

    test("a command that can no longer be watched is killed", async () => {
      const [sandbox, child] = [await open(), uniqueSleep()];
      const running = sh(sandbox, `setsid ${child.script} & wait`, { limits }).catch((error) => error);
      await until(child.find);
      await execa("prlimit", ["--nofile=0:", "--pid", String(ancestorOf(child.find(), 2).pid)]);
      expect((await running).message).toMatch(/^The sandbox (cannot|has died)/);
      await until(() => child.find() === undefined);
    });

    test("reserved and shared memory, old files and other programs' writes do not count", async () => {
      const code = `
import mmap, os, time
reserved, shared = mmap.mmap(-1, 2 ** 29), b"x" * 16_000_000
file = os.memfd_create("a"); os.ftruncate(file, 2 ** 29); mmap.mmap(file, 2 ** 29).write(bytes(5_000_000))
os.fork(); os.fork(); print(flush=True); time.sleep(0.2)`;
      const sandbox = await open({ files: { "workspace/old": "x".repeat(6 * MEGABYTE) } });
      await sh(sandbox, "sleep 0.02");
      const onOutput = () => writeFileSync(join(folder(), "other"), Buffer.alloc(5 * MEGABYTE));
      const result = await sandbox.run({ argv: ["python3", "-c", code], limits, onOutput });
      expect([result.exitCode, result.exceeded]).toEqual([0, undefined]);
    });
  });
}
