import { readFileSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import {
  bash,
  byTurn,
  edit,
  finish,
  giveUp,
  hold,
  KEYS,
  plan,
  prove,
  shell,
  useDrover,
  useModelServers,
  wrapUp,
  write,
} from "../support/drover.ts";

const { start, play } = useDrover(KEYS);
const serve = useModelServers();
const files = { list: "one\n\n\n\ntwo\n\n\n\nthree\n" };
const shout = (word) => [
  plan(`grep -q ${word.toUpperCase()} list`),
  edit("list", word, word.toUpperCase()),
  prove,
  finish(),
];
const wordsIn = (text) => text.trim().split(/\s+/).join(" ");
const usersList = (workspace) => readFileSync(join(workspace, "list"), "utf8");
const userEdits = (workspace, old, text) =>
  writeFileSync(join(workspace, "list"), usersList(workspace).replace(old, text));

test.concurrent("a follow-up keeps the conversation, gets a new budget, and applies from the last apply", async () => {
  const server = await serve(byTurn([shout("one"), shout("two")]));
  const { run, workspace } = await play({ ...server.task, files, checks: ["grep -q ONE list"], limits: { steps: 5 } });
  await run.apply();
  userEdits(workspace, "ONE", "Uno");
  await run.continue("Now the second.", { checks: ["grep -q TWO list"] });
  const { status, verdict } = await run.result();
  expect(status).toBe("verified");
  expect(verdict.checks.filter(({ source }) => source === "owner")).toHaveLength(2);
  const [first, second] = server.requests;
  expect(second.blocks.slice(0, first.blocks.length)).toEqual(first.blocks);
  expect(second.raw).toContain("Now the second.");

  expect((await run.apply()).conflicts).toEqual([]);
  expect(wordsIn(usersList(workspace))).toBe("Uno TWO three");
  expect(await run.replay()).toMatchObject({ passed: true });
});

test.concurrent("earlier evidence cannot verify new work", async () => {
  const turns = [shout("one"), [write("other", ""), plan("grep -q ONE list"), bash("touch other"), prove, finish()]];
  const { run, info } = await play({ files, checks: ["grep -q ONE list"], turns });
  expect(info.status).toBe("verified");
  await run.continue("Do more.");
  expect((await run.result()).status).toBe("no_regression");
  expect(await shell(run, "ls")).toBe("list\nother\n");
});

test.concurrent("sync takes in the user's edits, which do not then count as the run's", async () => {
  const { run, workspace } = await play({ files, turns: [shout("one"), shout("two")] });
  userEdits(workspace, "three", "drei");
  writeFileSync(join(workspace, "mine"), "");
  await run.continue("Now the second.", { sync: true });
  expect((await run.result()).status).toBe("self_checked");
  expect(wordsIn(await shell(run, "cat list; ls"))).toBe("ONE TWO drei list mine");
  expect((await run.changes()).files).toMatchObject([{ path: "list", added: 2, removed: 2 }]);
  await run.apply();
  expect(wordsIn(usersList(workspace))).toBe("ONE TWO drei");
});

test.concurrent("a sync that conflicts is refused, and the run stays as it was", async () => {
  const { run, info, workspace } = await play({ files, turns: [shout("one")] });
  userEdits(workspace, "one", "eins");
  await expect(run.continue("More.", { sync: true })).rejects.toThrow(/conflict.*\n {2}list/);
  await expect(run.continue(" ")).rejects.toThrow(/must not be empty/);
  expect(await run.info()).toEqual(info);
});

test.concurrent("after a cancel in the second of three calls, every call has a result", async () => {
  const held = hold();
  const server = await serve(byTurn([[plan(), bash(held.command), write("late", "")], [plan(), ...wrapUp], giveUp]));
  const { run } = await start(server.task);
  await held.reached();
  await expect(run.continue("More.")).rejects.toThrow(/has not ended/);
  await run.cancel();
  await run.continue("Do without that.");
  expect((await run.result()).status).toBe("self_checked");
  expect(server.requests[1].messages.filter(({ role }) => role === "tool")).toHaveLength(3);
  expect(server.rejections).toEqual([]);
  expect(await shell(run, "ls")).toBe("done\n");
});

test.concurrent("work that never passed cannot be applied after a follow-up that only answers", async () => {
  const turns = [[plan(), write("junk", ""), giveUp], finish("I could not do it.")];
  const { run } = await play({ limits: { attempts: 1 }, turns });
  await run.continue("What happened?");
  await run.result();
  await expect(run.apply()).rejects.toThrow(/--force/);
});
