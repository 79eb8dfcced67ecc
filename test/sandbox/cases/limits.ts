import { writeFileSync } from "node:fs";
import { join } from "node:path";
import { printed, sh, uniqueSleep } from "../../support/sandbox.ts";

const MEGABYTE = 2 ** 20;

export function describeLimits({ folder, open }) {
  describe("limits", () => {
    const limits = { processes: 12, memoryBytes: 48 * MEGABYTE, diskBytes: 4 * MEGABYTE, outputBytes: 10_000 };

    test.each([
      ["processes", "for i in $(seq 20); do (setsid $SLEEP &); done"],
      ["processes", "f() { if (($1)); then f $(($1 - 1)) & f $(($1 - 1)) & fi; $SLEEP; }; f 5"],
      ["memory", `python3 -c 'import time; a = b"x" * 70_000_000; time.sleep(20)'`],
      ["disk", "head -c 3M /dev/zero >a; head -c 3M /dev/zero >$TMPDIR/a"],
      ["disk", "exec 3>a; rm a; head -c 6M /dev/zero >&3"],
      ["output", "seq 100000 >&2"],
    ])("past the limit on %s, the whole tree is killed and the sandbox goes on (%#)", async (exceeded, script) => {
      const [sandbox, child] = [await open(), uniqueSleep()];
      const argv = ["bash", "-c", `${script}; $SLEEP`];
      const result = await sandbox.run({ argv, limits, env: { SLEEP: child.script }, timeoutMs: 20_000 });
      expect(result).toMatchObject({ exitCode: 137, timedOut: false, exceeded });
      expect(child.find()).toBeUndefined();
      expect(await sh(sandbox, "echo ok", { limits })).toEqual(printed("ok\n"));
    });

    test("a command that fills the disk and exits at once is caught", async () => {
      const result = await (await open()).run({ argv: ["fallocate", "-l", "64M", "a"], limits });
      expect(result.exceeded).toBe("disk");
    });

    test("reserved and shared memory, old files and other programs' writes do not count", async () => {
      const code = `
import mmap, os, time
reserved, shared = mmap.mmap(-1, 2 ** 29), b"x" * 16_000_000
os.fork(); os.fork(); print(flush=True); time.sleep(0.2)`;
      const sandbox = await open({ files: { "workspace/old": "x".repeat(6 * MEGABYTE) } });
      await sh(sandbox, "sleep 0.02");
      const onOutput = () => writeFileSync(join(folder(), "other"), Buffer.alloc(5 * MEGABYTE));
      const result = await sandbox.run({ argv: ["python3", "-c", code], limits, onOutput });
      expect([result.exitCode, result.exceeded]).toEqual([0, undefined]);
    });
  });
}
