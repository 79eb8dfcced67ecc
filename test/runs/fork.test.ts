import {
  bash,
  byTurn,
  finish,
  giveUp,
  hold,
  KEYS,
  plan,
  prove,
  script,
  seqOf,
  shell,
  stepsOf,
  useDrover,
  useModelServers,
  wrapUp,
  write,
} from "../support/drover.ts";
import { useTemporal } from "../support/temporal.ts";

const { start, play } = useDrover(KEYS);
const serve = useModelServers();
const temporal = useTemporal();
const note = (word) => bash(`echo ${word} >> notes`);
const statusOf = async (run) => (await run.result()).status;
const parentOf = async ({ id }) => (await temporal.workflow(id).describe()).parentExecution?.workflowId;

test.concurrent("branches of a live run are its children, outlive it and never see each other's writes", async () => {
  const [parentHeld, branchHeld] = [hold(), hold()];
  const shared = bash("echo shared > notes; echo installed > ~/package");
  const { run } = await start({ turns: [[plan(), shared], bash(`echo parent >> notes; ${parentHeld.command}`)] });
  await parentHeld.reached();
  const model = script([[bash(`cat /proc/sys/kernel/random/uuid >> notes; ${branchHeld.command}`), ...wrapUp]]);
  const branches = await run.fork({ at: await seqOf(run, "shared"), count: 3, model });
  await branchHeld.reached(3);
  expect(await Promise.all(branches.map(parentOf))).toEqual([run.id, run.id, run.id]);
  await run.cancel();
  await temporal.workflow(run.id).result();
  await branchHeld.release(3);

  expect(await Promise.all(branches.map(statusOf))).toEqual(Array(3).fill("self_checked"));
  const notes = await Promise.all(branches.map((branch) => shell(branch, "cat ~/package notes")));
  for (const text of notes) expect(text).toMatch(/^installed\nshared\n[\da-f-]{36}\n$/);
  expect(new Set(notes).size).toBe(3);
  expect(await shell(run, "cat notes")).toBe("shared\n");
});

test.concurrent("a closed run forks at every step, sharing the steps before it", async () => {
  const { run, steps } = await play({ checks: ["test -f done"], turns: [[plan(), note("one")], wrapUp] });
  const forks = (await Promise.all(steps.map(({ seq }) => run.fork({ at: seq })))).flat();
  for (const [at, fork] of forks.entries()) {
    expect(await fork.result()).toMatchObject({ status: "verified", parent: { run: run.id, seq: at } });
    expect((await stepsOf(fork)).slice(0, at + 1)).toEqual(steps.slice(0, at + 1));
    expect(await shell(fork, "cat notes")).toBe("one\n");
  }
  expect(await parentOf(forks[0])).toContain(run.id);
  expect(await stepsOf(run)).toEqual(steps);
});

test.concurrent("forks of forks hold their own line of steps, also from a step that is only shared", async () => {
  const { run } = await play({ turns: [plan(), note("a"), note("b"), giveUp] });
  const branch = async (parent, after, word) => {
    const [fork] = await parent.fork({ at: await seqOf(parent, after), model: script([note(word), giveUp]) });
    await fork.result();
    return fork;
  };
  const child = await branch(run, "echo b", "c");
  const [grandchild, cousin] = await Promise.all([branch(child, "echo c", "d"), branch(child, "echo a", "e")]);
  expect(await shell(grandchild, "cat notes")).toBe("a\nb\nc\nd\n");
  expect(await shell(cousin, "cat notes")).toBe("a\ne\n");
  expect(await cousin.replay()).toMatchObject({ passed: true, problems: [] });
  expect(await grandchild.family()).toHaveLength(4);
});

test.concurrent("a branch pauses after the turns that it was given", async () => {
  const { run } = await play({ turns: [plan(), note("a"), note("b"), wrapUp] });
  const [fork] = await run.fork({ at: await seqOf(run, "commit_plan"), turns: 1 });
  expect(await fork.result()).toMatchObject({ status: "paused", usage: { turns: 1 } });
  expect(await shell(fork, "cat notes")).toBe("a\n");
  await fork.resume();
  expect(await statusOf(fork)).toBe("self_checked");
});

test.concurrent("a branch with another task is judged by that task's checks", async () => {
  const { run } = await play({ checks: ["test -f done"], turns: [[plan(), ...wrapUp]] });
  const task = { prompt: "Also write more.", checks: ["test -f more"], limits: { attempts: 1 } };
  const [liar] = await run.fork({ task, model: script([finish()]) });
  const [honest] = await run.fork({ task, model: script([[write("more", ""), prove, finish()]]) });
  expect([await statusOf(liar), await statusOf(honest)]).toEqual(["rejected", "verified"]);
  await expect(run.fork({ task: { ...task, setup: ["true"] } })).rejects.toThrow(/cannot change `setup`/);
});

test.concurrent("after the first of three calls, a fork runs the rest, and a steered one answers them", async () => {
  const server = await serve(byTurn([plan(), [note("a"), note("b"), note("c")], giveUp]));
  const { run } = await play(server.task);
  const at = await seqOf(run, "echo a");
  const [plain] = await run.fork({ at });
  await plain.result();
  expect(await shell(plain, "cat notes")).toBe("a\nb\nc\n");

  const [steered] = await run.fork({ at, steer: "Stop there." });
  expect(await statusOf(steered)).toBe("gave_up");
  expect(await shell(steered, "cat notes")).toBe("a\n");
  expect(server.requests.at(-1).messages.slice(-4)).toEqual([
    { role: "tool", text: "Exit code 0." },
    { role: "tool", text: expect.stringMatching(/not run/i) },
    { role: "tool", text: expect.stringMatching(/not run/i) },
    { role: "user", text: expect.stringContaining("Stop there.") },
  ]);
  expect(server.rejections).toEqual([]);
});

test.concurrent("a request that makes no sense is refused, and makes no run", async () => {
  const { run, info } = await play({ turns: [finish()] });
  for (const at of [info.head + 1, -1, 1.5]) await expect(run.fork({ at })).rejects.toThrow(/has no step/);
  await expect(run.fork({ count: 0 })).rejects.toThrow(/count/);
  await expect(run.fork({ steer: " " })).rejects.toThrow(/steer: must not be empty/);
  await expect(run.fork({ model: "gpt" })).rejects.toThrow(/not a model name/);
  expect(await run.family()).toHaveLength(1);
});
