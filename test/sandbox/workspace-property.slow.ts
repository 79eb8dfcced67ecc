// Random file operations, as real commands. Set DROVER_TEST_SEED to try another sequence.
import fc from "fast-check";
import { MAX_DEPTH } from "../../activities/workspace/layers.ts";
import { repeatAsOtherUser } from "../support/ordinary-user.ts";
import { useBackends } from "../support/workspace.ts";

const { project, scan, differences } = useBackends();
const seed = Number(process.env.DROVER_TEST_SEED ?? 1);

const name = fc.constantFrom("a", "b", "c", "a", "b", "$'\\xff -'");
const path = fc.array(name, { minLength: 1, maxLength: 3 }).map((names) => names.join("/"));
const operation = fc
  .tuple(path, path, fc.integer({ min: 100, max: 999 }))
  .chain(([p, q, n]) =>
    fc.constantFrom(
      `echo ${n} > ${p}`,
      `echo ${n} >> ${p}`,
      `mkdir -p ${p}`,
      `mkdir -p ${p}/a ${p}/b && echo ${n} > ${p}/a/c`,
      `mkdir -p ${p} && echo ${n} > ${p}/b`,
      `rm -r ${p}`,
      `rm -r ${p}; mkdir ${p}`,
      `rm -r ${p}; echo ${n} > ${p}`,
      `mv -T ${p} ${q}`,
      `mv -T ${p} swap && { mv -T ${q} ${p}; mv -T swap ${q}; }`,
      `chmod 000 ${p}`,
      `chmod 500 ${p}`,
      `chmod 300 ${p}`,
      `chmod -R u+rwX .`,
      `ln -sfnT ${q} ${p}`,
      `ln -fT ${p} ${q}`,
      `touch -h -d @${n} ${p}`,
      `[ -f ${p} ] && touch -r ${p} "$TMPDIR/time" && echo ${n} > ${p} && touch -r "$TMPDIR/time" ${p}`,
      `mkfifo ${p}.fifo`,
      `mv -T ${p} ~/${n}`,
    ),
  );
const step = fc.record({
  operations: fc.array(operation, { minLength: 2, maxLength: 8 }),
  // A service keeps a mount from step to step, and a failed attempt throws it away.
  next: fc.constantFrom("commit", "commit", "commit", "commit", "stay", "discard"),
});

test.each(["overlay", "directory"])(`on %s, a snapshot is what a mount holds (seed ${seed})`, async (backend) => {
  const files = { "a/a/a": "111\n", "a/b/c": "222\n", "b/a/a": "333\n", "b/c": "444\n", c: "555\n" };
  const { tree: start, mount } = await project(backend, { files });
  const trees = [start];
  const mountAt = async (tree) => {
    const mounted = await mount(tree, { affinity: "run", nearby: trees.toReversed() });
    expect(await differences(tree, await scan(mounted.root))).toEqual([]);
    return mounted;
  };

  let mounted = await mountAt(start);
  for (const { operations, next } of fc.sample(step, { seed, numRuns: 2.5 * MAX_DEPTH })) {
    await mounted.sh(operations.join("\n"));
    const snapshot = await mounted.snapshot();
    const wrong = await differences(snapshot.tree, await scan(mounted.root));
    expect({ operations, wrong }).toEqual({ operations, wrong: [] });
    if (next !== "discard") trees.push(snapshot.tree);
    if (next === "stay") continue;
    await mounted.close(next === "commit" ? snapshot : undefined);
    mounted = await mountAt(trees.at(-1));
  }
  await mounted.close();
  expect(new Set(trees).size).toBeGreaterThan(MAX_DEPTH + 5);
  for (const tree of trees.filter((_, index) => index % 7 === 0)) await (await mountAt(tree)).close();
});

repeatAsOtherUser(import.meta.url);
