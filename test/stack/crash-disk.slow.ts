import { once } from "node:events";
import { rmSync } from "node:fs";
import { join } from "node:path";
import { execa } from "execa";
import { bash, CLI, hold, plan, script, wrapUp } from "../support/drover.ts";
import { scratch } from "../support/shared-stack.ts";

const isRoot = process.geteuid() === 0;

test("a full disk pauses the run and refuses a new one, and nothing is lost once there is room", async () => {
  // A small disk for the blobs, which only the processes of one mount namespace see.
  const disk = scratch();
  const namespace = execa(
    "unshare",
    [
      ...(isRoot ? [] : ["--map-current-user", "--keep-caps"]),
      "--mount",
      "sh",
      "-ec",
      'mount -t tmpfs -o size=160m tmpfs "$0"; echo mounted; read done',
      disk,
    ],
    { reject: false },
  );
  await Promise.race([
    once(namespace.stdout, "data"),
    namespace.then(({ stderr }) => Promise.reject(new Error(stderr))),
  ]);
  const enter = [`--target=${namespace.pid}`, "--mount", ...(isRoot ? [] : ["--user", "--preserve-credentials"])];
  const env = { DROVER_HOME: join(scratch(), "home"), DROVER_BLOBS: join(disk, "blobs") };
  const drover = (...args) => execa("nsenter", [...enter, process.execPath, CLI, ...args], { env, reject: false });
  const filler = `/proc/${namespace.pid}/root${disk}/filler`;

  const held = hold();
  const model = script([[plan(), bash(`head -c 3000000 /dev/urandom >> data; ${held.command}`), ...wrapUp]]);
  const run = (workspace) => drover("run", "Write.", "--model", model, "--workspace", workspace);
  try {
    const first = run(scratch());
    await held.reached();
    await execa("dd", ["if=/dev/zero", `of=${filler}`, "bs=1M"], { reject: false });
    await held.release();
    expect(await first).toMatchObject({ exitCode: 1, stdout: expect.stringMatching(/^paused.*disk.*full/m) });
    const second = await run(scratch({ large: Buffer.alloc(3_000_000, "x") }));
    expect(second).toMatchObject({
      failed: true,
      stderr: expect.stringMatching(/^drover: .*disk.*Free some space.*$/),
    });

    rmSync(filler);
    await drover("resume", "last");
    await held.release();
    expect((await drover("wait", "last")).exitCode).toBe(0);
    expect((await drover("exec", "last", "--", "wc", "-c", "data")).stdout).toBe("3000000 data");
  } finally {
    await drover("down");
    namespace.stdin.end();
    await namespace;
  }
});
