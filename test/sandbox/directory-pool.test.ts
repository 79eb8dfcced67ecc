import { existsSync, readdirSync, readFileSync, renameSync, rmSync, statSync, writeFileSync } from "node:fs";
import { basename, dirname, join } from "node:path";
import { execa } from "execa";
import { MAX_IDLE } from "../../activities/workspace/directory/pool.ts";
import { RefusedError } from "../../core/errors.ts";
import { until } from "../support/sandbox.ts";
import { useBackends } from "../support/workspace.ts";

const { project, store, folder, scan } = useBackends();
const files = { "src/kept": "kept", "src/edited": "before", "lib/gone": "gone" };
const inodeOf = ({ root }, path) => statSync(join(root, "workspace", path)).ino;
const slotOf = ({ root }) => root.slice(0, root.lastIndexOf("/files/"));
const slotsBeside = (mount) => readdirSync(dirname(slotOf(mount))).filter((name) => name !== "leases");

test("a run keeps its path from step to step, and through a check and a revert", async () => {
  const { mount, tree: start } = await project("directory", { files });
  const first = await mount(start, { affinity: "run" });
  const inode = inodeOf(first, "src/kept");
  await first.output("echo after > src/edited");
  const snapshot = await first.snapshot();
  void first.close(snapshot);

  const other = await mount(snapshot.tree, { affinity: "other" });
  expect(other.root).not.toBe(first.root);
  await other.close();
  for (const tree of [snapshot.tree, snapshot.tree, start]) {
    const next = await mount(tree, { affinity: "run" });
    expect([next.root, inodeOf(next, "src/kept"), await scan(next.root)]).toEqual([first.root, inode, tree]);
    await next.output("rm -r lib; echo junk | tee src/edited > new; mkfifo src/fifo");
    void next.close();
  }
  await (await mount(start, { affinity: "run" })).close();
});

test("the directory of a run that has stopped serves the next, on a restarted worker too", async () => {
  const { mount, backend, startWorker, tree } = await project("directory", { files });
  const first = await mount(tree, { affinity: "run" });
  const inode = inodeOf(first, "src/kept");
  await first.close();
  backend.release("run");
  await new Promise(setImmediate);
  const next = await startWorker().mount(tree, { affinity: "next" });
  expect([next.root, inodeOf(next, "src/kept")]).toEqual([first.root, inode]);
  await next.output("mv src x; mv lib src; mv x lib");
  expect((await next.snapshot()).tree).toBe(await scan(next.root));
});

test("two workers never share a directory, and the pool shrinks to its bound", async () => {
  const { startWorker, tree } = await project("directory", { files });
  const workers = [startWorker(), startWorker()];
  for (let round = 0; round < 2; round++) {
    const mounts = await Promise.all(Array.from({ length: MAX_IDLE + 3 }, (_, n) => workers[n % 2].mount(tree)));
    expect(new Set(mounts.map(({ root }) => root)).size).toBe(mounts.length);
    for (const { root } of mounts) expect(await scan(root)).toBe(tree);
    await Promise.all(mounts.map((mounted) => mounted.close()));
    await until(() => slotsBeside(mounts[0]).length === MAX_IDLE);
  }
});

test("a directory that a dead worker held is removed, not used", async () => {
  const { mount, startWorker, tree } = await project("directory", { files });
  const first = await mount(tree);
  await first.close();
  const dead = execa("true");
  await dead;
  const lease = join(dirname(slotOf(first)), "leases", basename(slotOf(first)));
  renameSync(`${lease}.idle`, `${lease}.${dead.pid}-0`);
  expect((await startWorker().mount(tree)).root).not.toBe(first.root);
  await until(() => !existsSync(first.root));
});

test("a pool outside the home is emptied when its worker stops, and removed once the home is gone", async () => {
  const { mount, temp, tree, home } = await project("directory", { files, home: join(folder(), "needs quoting") });
  const used = await mount(tree);
  await used.close();
  const pool = dirname(dirname(slotOf(used)));
  const startAnother = async () => (await project("directory")).temp.close();
  await startAnother();
  expect([pool.startsWith(home), existsSync(used.root)]).toEqual([false, true]);
  await temp.close();
  expect(slotsBeside(used)).toEqual([]);
  rmSync(home, { recursive: true });
  await startAnother();
  expect(existsSync(pool)).toBe(false);
});

test("a hard link in one run's temporary folder does not reach the next user of its directory", async () => {
  const { mount, tree } = await project("directory", { files });
  const tmpDirectory = folder();
  const first = await mount(tree, { tmpDirectory });
  await first.output('ln src/kept "$TMPDIR/link"');
  const next = await mount(await first.commit());
  writeFileSync(join(tmpDirectory, "link"), "changed");
  expect([next.root, readFileSync(join(next.root, "workspace/src/kept"), "utf8")]).toEqual([first.root, "kept"]);
});

test("a tree that does not fit on the disk is refused before anything is written", async () => {
  const { mount, tree, home } = await project("directory", { files });
  const huge = { ...(await store.trees.lookup(tree, "workspace/src/kept")), size: 1e15 };
  const mounting = mount(await store.trees.edit(store.blobs.batch(), tree, [["workspace/huge", huge]]));
  await expect(mounting).rejects.toThrow(RefusedError);
  await expect(mounting).rejects.toThrow(/needs [\d,]+ MB free .* Free some space/);
  expect(readdirSync(join(home, "pool"), { recursive: true })).toHaveLength(2);
});

test("a directory whose tree has been collected is not built on, and trimming removes it", async () => {
  const { backend, mount, tree } = await project("directory", { files });
  const leaveCollected = async () => {
    const used = await mount(tree);
    await used.output("head -c 9 /dev/urandom > src/edited");
    store.collect(await used.commit());
    return used;
  };
  const [first, second] = [await leaveCollected(), await leaveCollected()];
  expect(second.root).not.toBe(first.root);
  await backend.trim();
  expect(slotsBeside(second)).not.toContain(second.root.split("/").at(-2));
});
