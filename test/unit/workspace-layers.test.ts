import { mkdtempSync, rmSync, utimesSync, writeFileSync } from "node:fs";
import { tmpdir } from "node:os";
import { join } from "node:path";
import { Layers } from "../../activities/workspace/layers.ts";
import { TempFolders } from "../../activities/workspace/temp-folders.ts";
import { sha256 } from "../../store/blobs/hash.ts";

const top = mkdtempSync(join(tmpdir(), "drover-layers-"));
afterAll(() => rmSync(top, { recursive: true }));

test("trimming takes the least recently used layers, but none that is held, new or under another", async () => {
  const layers = new Layers(join(top, "layers"));
  const temp = new TempFolders(join(top, "work"));
  const discarded = [];
  temp.discard = (path) => discarded.push(path);
  const stackOf = (names) => names.split("").map((name) => ({ tree: sha256(name), entries: 1 }));
  for (const [ageRank, names] of ["a", "ab", "abc", "ad", "ae", "af"].entries()) {
    const [folder, tree] = [temp.make("files"), sha256(names.at(-1))];
    writeFileSync(join(folder, "files/data"), Buffer.alloc(100_000, 1));
    layers.add(folder, tree, stackOf(names));
    utimesSync(join(top, "layers", tree, "stack.json"), ageRank, ageRank);
  }
  const release = await layers.hold(stackOf("ad"));
  const present = () => "abcdef".replace(/./g, (name) => (layers.stackOf(sha256(name)) ? name : ""));

  await layers.trim(temp, { layers: 100, bytes: 400_000, graceMs: 60_000 });
  expect([present(), discarded.length]).toEqual(["adf", 3]);
  await layers.trim(temp, { layers: 0, bytes: 0, graceMs: 60_000 });
  expect(present()).toBe("adf");
  await layers.trim(temp, { layers: 0, bytes: 0, graceMs: -60_000 });
  expect(present()).toBe("ad");
  release();
  layers.setLatestFor("/project", sha256("d"));
  const roomy = { layers: 100, bytes: 1e9, graceMs: -60_000 };
  await layers.trim(temp, { ...roomy, dead: new Set([sha256("a")]) });
  expect([present(), layers.latestFor("/project")]).toEqual(["ad", sha256("d")]);
  await layers.trim(temp, { ...roomy, dead: new Set([sha256("d")]) });
  expect([present(), layers.latestFor("/project")]).toEqual(["a", undefined]);
  await layers.trim(temp, { layers: 0, bytes: 0, graceMs: -60_000 });
  expect(present()).toBe("");
});
