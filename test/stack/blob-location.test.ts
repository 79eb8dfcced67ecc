import { randomBytes } from "node:crypto";
import { cpSync, mkdirSync, renameSync, rmSync, symlinkSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import { openStore, type Store } from "../../store/store.ts";
import { reportPresent } from "../../store/workers.ts";
import { newDatabase } from "../support/databases.ts";
import { scratch } from "../support/shared-stack.ts";

const opened: Store[] = [];
afterAll(() => Promise.all(opened.map(({ database }) => database.close())));

async function newStore() {
  const databaseUrl = await newDatabase({ isOrdinary: true });
  const open = async (blobDirectory: string) =>
    opened[opened.push(await openStore({ databaseUrl, blobDirectory })) - 1];
  const folder = scratch();
  return { open, folder, store: await open(folder) };
}

async function put({ blobs }: Store) {
  const batch = blobs.batch();
  const hash = await batch.put(randomBytes(200_000));
  await batch.flush();
  return hash;
}

const elsewhere = () => join(scratch(), "blobs");

test("a store refuses another folder, and follows its own when that is moved or reached by another path", async () => {
  const { open, folder, store } = await newStore();
  const hash = await put(store);
  await expect(open(elsewhere())).rejects.toMatchObject({
    name: "UsageError",
    message: expect.stringMatching(`keeps its large files in ${folder} .*DROVER_BLOBS`),
  });
  const [moved, link] = [elsewhere(), elsewhere()];
  renameSync(folder, moved);
  symlinkSync(moved, link);
  for (const path of [moved, link]) expect(await (await open(path)).blobs.read(hash)).toHaveLength(200_000);
  await expect(open(folder)).rejects.toThrow("no longer in");
});

test("a whole copy of the folder will do, and then the one that has fallen behind will not", async () => {
  const { open, folder, store } = await newStore();
  await put(store);
  const copy = elsewhere();
  cpSync(folder, copy, { recursive: true });
  await put(await open(copy));
  await expect(open(folder)).rejects.toThrow(/lacks 1 of this store's 2 large files.*last seen in/);
});

test("a store with no files may change its place, but not under a worker, and the first to write settles it", async () => {
  const { open, folder, store: first } = await newStore();
  const second = await open(elsewhere());
  await expect(put(first)).rejects.toThrow("keeps its large files in");
  await expect(first.blobs.keys.create()).rejects.toThrow("keeps its large files in");
  await reportPresent(second, { id: "w", host: "h", pid: 1, taskQueue: "q", ports: [] }, undefined);
  await expect(open(folder)).rejects.toThrow("keeps its large files in");
});

test("a store that has no location on record takes the one with most of its files", async () => {
  const { open, folder, store } = await newStore();
  const [stray] = [await put(store), await put(store), await put(store)];
  const laptop = elsewhere();
  const name = join(store.id, stray.slice(0, 2), `${stray.slice(2)}.0`);
  cpSync(join(folder, name), join(laptop, name));
  rmSync(join(folder, name));
  await store.database.run(
    "update drover.store set blob_marker = null, blob_location = null, blob_routes = '{}', has_objects = false",
  );
  await expect(open(laptop)).rejects.toThrow("lacks 2 of this store's 3 large files");
  await open(folder);
  await expect(open(laptop)).rejects.toThrow(`keeps its large files in ${folder}`);
});

test("a store whose files are lost opens again once its owner accepts that", async () => {
  const { open, folder, store } = await newStore();
  await put(store);
  rmSync(folder, { recursive: true });
  await expect(open(folder)).rejects.toThrow("no longer in");
  mkdirSync(join(folder, store.id, "marker"), { recursive: true });
  writeFileSync(join(folder, store.id, "marker/accept"), "");
  await open(folder);
  await put(await open(folder));
});
