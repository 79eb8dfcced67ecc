import fs from "node:fs";
import fc from "fast-check";
import { diffLines, mergeText, splitLines } from "../../store/diff/lines.ts";
import { restoreTree } from "../../store/files/restore.ts";
import { describeFolder, patchOf, restored, runOn, sh, snapshot } from "../support/files.ts";
import { openSharedStore, scratch } from "../support/shared-stack.ts";

const store = await openSharedStore();
afterAll(() => store.database.close());

const settings = {
  seed: Number(process.env.DROVER_TEST_SEED ?? 1),
  numRuns: Number(process.env.DROVER_TEST_RUNS ?? 30),
};

// Few names, so that two random trees often have different things at one path. All text is in bytes.
const oddNames = ["a b", " a ", "-rf", "*.py", "[id].tsx", 'q"\\', "new\nline", "tab\t", "\xD0\xBE\xD1\x82"];
const name = fc.oneof(
  { weight: 3, arbitrary: fc.constantFrom("a", "b", "c") },
  { weight: 1, arbitrary: fc.constantFrom(...oddNames, ...(process.platform === "linux" ? ["\xFF\xFE"] : [])) },
);
const text = fc
  .array(fc.constantFrom("a\n", "b\n", "c\r\n", "\n", "\xE9\n", "-- x\n", "\\ y\n", "z", "\r"), {
    maxLength: 25,
    size: "max",
  })
  .map((lines) => lines.join(""));
const bytes = fc.uint8Array({ maxLength: 150, size: "max" }).map((array) => Buffer.from(array).toString("latin1"));
const content = fc.oneof(
  { weight: 12, arbitrary: text },
  { weight: 4, arbitrary: bytes },
  { weight: 1, arbitrary: bytes.map((part) => part.padEnd(140_000, "\0")) },
);
const seconds = fc.integer({ min: 0, max: 2_000_000_000_000 }).map((milliseconds) => milliseconds / 1000);
const file = fc.record({ content, seconds, mode: fc.constantFrom(0o644, 0o755, 0o600, 0o444) });
const link = fc.record({ seconds, target: fc.constantFrom("a", "b", "..", "../a", "nowhere", "\xFF b") });

function folder(depth: number) {
  const inner = () => fc.record({ seconds, mode: fc.constantFrom(0o755, 0o700, 0o555), entries: folder(depth - 1) });
  const entry = depth === 0 ? fc.oneof(file, file, link) : fc.oneof(file, file, link, inner(), inner());
  return fc.uniqueArray(fc.tuple(name, entry), { selector: ([key]) => key, maxLength: 5 });
}

function build(entries, directory = scratch()) {
  for (const [name, entry] of entries) {
    const path = Buffer.from(`${directory}/${name}`, "latin1");
    if ("target" in entry) {
      fs.symlinkSync(Buffer.from(entry.target, "latin1"), path);
    } else {
      if ("content" in entry) fs.writeFileSync(path, entry.content, "latin1");
      else fs.mkdirSync(path);
      build(entry.entries ?? [], `${directory}/${name}`);
      fs.chmodSync(path, entry.mode);
    }
    fs.lutimesSync(path, entry.seconds, entry.seconds);
  }
  return directory;
}

const forTwoTrees = (check) =>
  fc.asyncProperty(folder(2), folder(2), async (first, second) => {
    const [from, to] = [build(first), build(second)];
    await check({ from, to, before: await snapshot(store, from), after: await snapshot(store, to) });
  });

test("a restored tree is the scanned one, from nothing or from any other tree", async () => {
  const property = forTwoTrees(async ({ from, to, before, after }) => {
    const directory = await restored(store, before);
    expect(describeFolder(directory, { times: true })).toEqual(describeFolder(from, { times: true }));
    await restoreTree(store, { directory, from: before, to: after });
    expect(describeFolder(directory, { times: true })).toEqual(describeFolder(to, { times: true }));
    expect(await snapshot(store, directory)).toBe(after);
  });
  await fc.assert(property, settings);
});

test("git applies the patch between any two trees", async () => {
  const property = forTwoTrees(async ({ from, to, before, after }) => {
    // Git fails on its own patches too when a folder takes the place of a link that loops.
    fc.pre(!/levels of symbolic/.test(sh(from, "LC_ALL=C find . -type l -exec ls -dL {} + 2>&1 || true")));
    const patch = await patchOf(store, { before, after, rules: before });
    // Git knows neither read-only nor empty folders.
    sh(from, "chmod -R u+w .; find . -mindepth 1 -type d -empty -delete; git apply --allow-empty -", patch);
    expect(describeFolder(from, { asGit: true })).toEqual(describeFolder(to, { asGit: true }));
  });
  await fc.assert(property, settings);
});

test("apply turns any tree into any other, once, and undo turns it back", async () => {
  const property = forTwoTrees(async ({ from, to, after }) => {
    const original = describeFolder(from);
    const run = await runOn(store, from, () => {});
    const { conflicts, written } = await run.apply({ result: after });
    expect(conflicts).toEqual([]);
    expect(describeFolder(from)).toEqual(describeFolder(to));
    expect((await run.apply({ result: after })).written).toEqual([]);
    if (written.length > 0) await run.undo();
    expect(describeFolder(from)).toEqual(original);
  });
  await fc.assert(property, settings);
});

test("whatever the user did meanwhile, apply writes nothing or can be undone", async () => {
  const property = fc.asyncProperty(folder(1), folder(1), folder(1), async (start, result, meanwhile) => {
    const run = await runOn(store, build(start), () => {});
    const directory = build(meanwhile);
    const original = describeFolder(directory);
    const { written } = await run.apply({ directory, result: await snapshot(store, build(result)) });
    if (written.length > 0) await run.undo({ directory });
    expect(describeFolder(directory)).toEqual(original);
  });
  await fc.assert(property, settings);
});

test("a line diff leads from one text to the other, and edits on either side of a line merge", () => {
  const property = fc.property(text, text, text, text, (top, newTop, bottom, newBottom) => {
    const [older, newer] = [splitLines(top), splitLines(newTop)];
    for (const edit of diffLines(older, newer).reverse()) {
      older.splice(edit.start, edit.end - edit.start, ...newer.slice(edit.newStart, edit.newEnd));
    }
    expect(older.join("")).toBe(newTop);
    const around = (above, below) => `${above}\nmiddle\n${below}`;
    const sides = { base: around(top, bottom), ours: around(newTop, bottom), theirs: around(top, newBottom) };
    expect(mergeText(sides)).toEqual({ text: around(newTop, newBottom) });
  });
  fc.assert(property, { ...settings, numRuns: settings.numRuns * 20 });
});
