import { readFileSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import { execa } from "execa";
import {
  bash,
  byTurn,
  counter,
  eventually,
  giveUp,
  hold,
  KEYS,
  plan,
  seqOf,
  shell,
  stepsOf,
  useDrover,
  useModelServers,
  wrapUp,
  write,
} from "../support/drover.ts";
import { scratch } from "../support/shared-stack.ts";
import { useTemporal } from "../support/temporal.ts";

const { start, play } = useDrover(KEYS);
const serve = useModelServers();
const temporal = useTemporal();

describe("revert", () => {
  test.concurrent("a live run drops its command, and goes on from that step's files and conversation", async () => {
    const held = hold();
    const server = await serve([
      { calls: [plan(), write("file", "good")] },
      { calls: [write("file", "ruined"), bash(`touch stray; ${held.command}`)] },
      { calls: wrapUp },
    ]);
    const { run } = await start(server.task);
    await held.reached();
    await run.revert(await seqOf(run, "good"));
    expect((await run.result()).status).toBe("self_checked");
    await held.gone();
    expect(await shell(run, "cat file; ls")).toBe("gooddone\nfile\n");
    expect(server.requests[2].raw).toBe(server.requests[1].raw);
    expect(await shell(run, "cat file", await seqOf(run, "ruined"))).toBe("ruined");
    expect(await run.replay()).toMatchObject({ passed: true });
  });

  test.concurrent("a closed run is reopened paused, and reverting the revert brings back ignored files", async () => {
    const ignoring = bash("echo data/ > .gitignore; mkdir data; echo kept > data/x");
    const { run, info, steps } = await play({ checks: ["test -f done"], turns: [plan(), ignoring, wrapUp] });
    await run.revert(await seqOf(run, "commit_plan"));
    expect(await run.info()).toMatchObject({ status: "paused", head: info.head + 1 });
    expect((await run.info()).verdict).toBeUndefined();
    expect(await shell(run, "ls -A")).toBe("");
    await expect(run.apply()).rejects.toThrow(/--force/);

    await run.revert(info.head);
    expect(await run.info()).toMatchObject({ status: "verified", verdict: info.verdict });
    expect(await shell(run, "cat data/x")).toBe("kept\n");
    expect((await stepsOf(run)).slice(0, steps.length)).toEqual(steps);
    await expect(run.revert(999)).rejects.toThrow(/has no step 999/);
    expect(await run.replay()).toMatchObject({ passed: true, problems: [] });
  });

  test.concurrent("the user's commit, stash, index and new file outlast a revert and an apply", async () => {
    const workspace = scratch({ mine: "0" });
    const git = async (command) =>
      (
        await execa(
          "sh",
          ["-ec", `git() { command git -c user.name=T -c user.email=t@example.com "$@"; }; ${command}`],
          { cwd: workspace },
        )
      ).stdout;
    await git("git init -q; git add .; git commit -m first");
    const { run } = await play({ workspace, turns: [plan(), wrapUp] });
    await git("echo 1 > mine; git commit -am second; echo 2 > mine; git stash; echo 3 > mine; git add mine");
    writeFileSync(join(workspace, "new"), "new");
    const state = () => git("git rev-parse HEAD stash; git ls-files --stage; cat mine new");
    const before = await state();

    await run.revert(0);
    await run.resume();
    await run.result();
    expect((await run.apply()).written).toEqual([{ path: "done", status: "added" }]);
    expect(await state()).toBe(before);
    expect(readFileSync(join(workspace, "done"), "utf8")).toBe("");
  });

  test.concurrent("Temporal's revert signal works, and a wrong one is ignored", async () => {
    const { run, info } = await play({ limits: { steps: 3 }, turns: [[plan(), write("a", ""), giveUp]] });
    for (const to of ["one", 999, 1]) await temporal.workflow(run.id).signal("revert", to);
    await eventually(async () => (await stepsOf(run)).some(({ kind }) => kind === "revert"));
    const taken = (await stepsOf(run)).slice(info.head + 1).filter(({ kind }) => kind !== "ignored");
    expect(taken).toMatchObject([{ kind: "revert", intent: { to: 1 } }]);
    await run.cancel();
  });
});

describe("replay", () => {
  test.concurrent("reaches the same hashes with no model call and no new step", async () => {
    const server = await serve(byTurn([plan(), wrapUp]));
    const { run, steps } = await play(server.task);
    await temporal.workflow(run.id).result();
    const replayed = steps.map(({ seq, hash }) => ({ seq, hash }));
    expect(await run.replay()).toEqual({ passed: true, steps: steps.length, histories: 1, replayed, problems: [] });
    expect(server.requests).toHaveLength(2);
    expect(await stepsOf(run)).toEqual(steps);
  });

  test.concurrent.each(["tree", "outcome", "hash"])(
    "fails when a step's %s is altered in the store",
    async (column) => {
      const { run } = await play({ turns: [[plan(), write("a", ""), giveUp]] });
      await temporal.store().database.run(
        `update drover.steps set ${column} = (select ${column} from drover.steps where run_id = $1 and seq = 3)
       where run_id = $1 and seq = 4`,
        [run.id],
      );
      const { passed, problems } = await run.replay();
      expect(passed).toBe(false);
      expect(problems[0]).toMatch(/step 4/i);
    },
  );
});

test.concurrent("a long list of outside actions is crossed whole and in order", async () => {
  const server = await counter();
  const paths = Array.from({ length: 35 }, (_, index) => `action-${index}`);
  const posts = paths.map((path) => ({
    tool: "http",
    args: { method: "POST", url: `http://${server.grants.network[0]}/${path}` },
  }));
  const { run } = await play({ grants: server.grants, turns: [plan(), posts, giveUp] }).finally(server.stop);
  const { notes } = (await run.revert(await seqOf(run, "action-2"))).outcome;
  expect(notes.map((note) => /action-\d+/.exec(note)[0])).toEqual(paths.slice(3));
  await run.cancel();
});
