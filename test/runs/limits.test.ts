import { bash, byTurn, giveUp, KEYS, plan, shell, useDrover, useModelServers, wrapUp } from "../support/drover.ts";

const { play } = useDrover(KEYS);
const serve = useModelServers();
const TURNS = [[plan(), bash("echo x >> count; sleep 0.3")], wrapUp];

test.concurrent.each([
  ["steps", 3, 100],
  ["tokens", 10, 1_000_000],
  ["duration", "250ms", "1h"],
])("the limit on %s pauses the run, and a higher one lets it go on", async (name, low, high) => {
  const server = await serve(byTurn(TURNS));
  const { run, info } = await play({ ...server.task, limits: { [name]: low } });
  expect(info).toMatchObject({ status: "paused", summary: expect.stringContaining(`--limit ${name}=`) });
  await expect(run.resume()).rejects.toThrow(`--limit ${name}=`);
  await run.resume({ limits: { [name]: high } });
  expect((await run.result()).status).toBe("self_checked");
  expect(await shell(run, "cat count")).toBe("x\n");
  expect(server.requests).toHaveLength(2);
  await expect(run.resume()).rejects.toThrow(/not paused/);
});

test.concurrent("a provider's quota pauses the run with its work kept", async () => {
  const quota = {
    status: 429,
    body: { error: { type: "insufficient_quota", code: "insufficient_quota", message: "No credit." } },
  };
  const server = await serve([{ calls: TURNS[0] }, quota, { calls: wrapUp }], "openai:gpt-test");
  const { run, info } = await play(server.task);
  expect(info).toMatchObject({ status: "paused", summary: expect.stringContaining("No credit.") });
  expect(await shell(run, "cat count")).toBe("x\n");
  await run.resume();
  expect((await run.result()).status).toBe("self_checked");
  expect(server.requests[2].raw).toBe(server.requests[1].raw);
});

test.concurrent("a provider that keeps failing pauses the run instead of being asked for ever", async () => {
  const server = await serve(() => ({ status: 503, headers: { "retry-after": "0" } }));
  const { run, info } = await play(server.task);
  expect(info).toMatchObject({ status: "paused", summary: expect.stringContaining("503") });
  expect(server.requests).toHaveLength(8);
  await run.cancel();
  expect((await run.info()).status).toBe("cancelled");
});

test.concurrent("a service is held to the limit on disk", async () => {
  const service = { name: "hog", command: "head -c 20000000 /dev/urandom >$TMPDIR/big; sleep 600", ready: "false" };
  const { results } = await play({
    limits: { disk: "2MB" },
    turns: [plan(), { tool: "start_service", args: service }, giveUp],
  });
  expect(results[1].text).toMatch(/hog was killed for passing limits\.disk/);
});
