import { setTimeout as sleep } from "node:timers/promises";
import { bash, byTurn, giveUp, KEYS, plan, seqOf, useDrover, useModelServers, WIRE_MODELS } from "../support/drover.ts";

const { play } = useDrover(KEYS);
const serve = useModelServers();
const replies = byTurn([plan(), bash("echo é; pwd; echo ~ $TMPDIR", 5), bash("echo later"), giveUp]);

test.concurrent.each(WIRE_MODELS)("on %s, a branch's requests are its parent's, byte for byte", async (model) => {
  const { task, requests, rejections } = await serve(replies, model);
  const { run } = await play(task);
  const parents = requests.splice(0);

  const [twin] = await run.fork({ at: await seqOf(run, "commit_plan") });
  await twin.result();
  expect(requests.splice(0).map(({ raw }) => raw)).toEqual(parents.slice(1).map(({ raw }) => raw));

  const [steered] = await run.fork({ at: await seqOf(run, "pwd"), steer: "Try another way.", turns: 1 });
  const { usage } = await steered.result();
  expect(requests[0].blocks.slice(0, -1)).toEqual(parents[2].blocks);
  expect(usage.cacheReadTokens / usage.inputTokens).toBeGreaterThan(0.98);
  expect(rejections).toEqual([]);
  await steered.cancel();
});

test.concurrent("sibling forks wait until the first one's response has begun", async () => {
  const events = [];
  const server = await serve(async ({ body }) => {
    if (body.model === "claude-cold") {
      if (events.push("asked") === 1) await sleep(1000);
      events.push("answered");
    }
    return { calls: [giveUp] };
  });
  const { run } = await play(server.task);
  const branches = await run.fork({ at: 1, count: 4, model: "anthropic:claude-cold" });
  const infos = await Promise.all(branches.map((branch) => branch.result()));
  expect(events.slice(0, 2)).toEqual(["asked", "answered"]);
  expect(infos.filter(({ usage }) => usage.cacheReadTokens === 0)).toHaveLength(1);
});
