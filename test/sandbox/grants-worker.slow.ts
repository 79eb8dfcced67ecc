// One stack of its own, with a ceiling, whose worker the tests harm in turn.
import { symlinkSync, writeFileSync } from "node:fs";
import type { ServerResponse } from "node:http";
import { join } from "node:path";
import { fileURLToPath } from "node:url";
import { execaNode } from "execa";
import { ensureStack } from "../../client/stack/index.ts";
import { backgroundEnvironment } from "../../client/stack/settings.ts";
import { readState } from "../../client/stack/state.ts";
import { stopStack } from "../../client/stack/stop.ts";
import { readSettings } from "../../store/settings/settings.ts";
import { bash, eventually, giveUp, plan, shell, stepsOf, useDrover, wrapUp } from "../support/drover.ts";
import { site } from "../support/network.ts";
import { scratch, sharedEnv } from "../support/shared-stack.ts";

const WORKER = fileURLToPath(new URL("../../dist/worker.js", import.meta.url));

const readable = scratch({ data: "" });
const env = { DROVER_HOME: join(scratch(), "home"), DROVER_GRANT_CEILING: join(scratch(), "ceiling.json") };
const settings = readSettings({ ...sharedEnv, ...env });
const { start, play } = useDrover(env);
const workerPid = () => readState(settings.home)!.parts.worker!.pid;
afterAll(() => stopStack(settings));

/** It holds its first request, and answers later ones at once. */
async function newCounter() {
  const held: ServerResponse[] = [];
  return { held, ...(await site((_, response) => (held.length > 0 ? response.end("again") : held.push(response)))) };
}

const [posted, fetched, overtaken] = await Promise.all([newCounter(), newCounter(), newCounter()]);
const ceiling = { network: [posted.host, overtaken.host], fetchOnly: [fetched.host], read: [readable] };
writeFileSync(env.DROVER_GRANT_CEILING, JSON.stringify(ceiling));

/** A run whose command has reached a counter, and waits for the answer. */
async function inMidRequest(counter: typeof posted, grant: "network" | "fetchOnly") {
  const command = `echo tried >> tries; curl -sS ${grant === "network" ? "-d 1" : ""} ${counter.url}`;
  const { run } = await start({ grants: { [grant]: [counter.host] }, turns: [plan(), bash(command), wrapUp] });
  await eventually(() => counter.held[0]);
  const outcomes = async () =>
    (await stepsOf(run)).flatMap((step) => (step.kind === "tool" && step.intent.tool === "bash" ? step.outcome : []));
  return { run, outcomes };
}

test("no task gets more than the worker's ceiling, not by way of a link either", async () => {
  const [server, outside] = [await site(), scratch()];
  symlinkSync(outside, join(readable, "link"));
  const { info, results } = await play({
    grants: { network: [server.host], read: [join(readable, "data"), join(readable, "link")] },
    setup: [`curl -sS ${server.url}`],
    turns: [giveUp],
  });
  expect(info.status).toBe("failed");
  expect(info.summary).toContain(`ceiling allows (read: ${outside}; network: ${server.host})`);
  expect([results, server.sockets]).toEqual([[], []]);
});

test("a grant above the ceiling is refused, and the run stays paused for one that is within it", async () => {
  const { run, info } = await play({ checks: [`cat ${readable}/data`], turns: [giveUp] });
  await expect(run.grant({ read: [readable], network: ["example.com"] })).rejects.toThrow(
    /ceiling allows \(network: example.com\)/,
  );
  expect(await run.info()).toMatchObject({ head: info.head, status: "paused" });
  await run.grant({ read: info.needs.read });
  expect((await run.result()).status).toBe("gave_up");
});

test("fork and continue refuse what no worker would grant, and leave the run as it was", async () => {
  const { run, info } = await play({ turns: [giveUp, giveUp] });
  for (const [grants, problem] of [
    [{ network: ["example.com"] }, /ceiling allows \(network: example.com\)/],
    [{ read: [scratch()] }, /ceiling allows \(read: /],
    [{ read: ["/"] }, /the sandbox needs that place/],
  ] as const) {
    await expect(run.fork({ grants })).rejects.toThrow(problem);
    await expect(run.continue("Again.", { grants })).rejects.toThrow(problem);
  }
  expect(await run.info()).toMatchObject({ head: info.head, status: "gave_up" });
  await run.continue("Again.", { grants: { read: [readable] } });
  expect((await run.result()).status).toBe("gave_up");
});

test("after a kill, a command that posted is unknown, and one that fetched is run again", async () => {
  const [post, fetch] = await Promise.all([inMidRequest(posted, "network"), inMidRequest(fetched, "fetchOnly")]);
  process.kill(workerPid(), "SIGKILL");
  for (const { run } of [post, fetch]) expect((await run.result()).status).toBe("self_checked");

  expect(posted.requests).toHaveLength(1);
  expect(await post.outcomes()).toMatchObject([
    { fate: "unknown", isError: true, text: expect.stringContaining(`:${posted.port}`) },
  ]);
  expect(await shell(post.run, "ls")).toBe("done\n");
  expect(fetched.requests).toHaveLength(2);
  expect(await fetch.outcomes()).toMatchObject([{ exitCode: 0, stdout: "again" }]);
  expect(await shell(fetch.run, "cat tries")).toBe("tried\n");
});

test("a worker that wakes after the timeout cannot commit the post that another called unknown", async () => {
  const { run, outcomes } = await inMidRequest(overtaken, "network");
  const { databaseUrl, temporal } = await ensureStack(settings);
  const sleeper = workerPid();
  process.kill(sleeper, "SIGSTOP");
  const other = execaNode(WORKER, {
    env: backgroundEnvironment({ ...settings, databaseUrl, temporal }),
    extendEnv: false,
    nodeOptions: [],
    reject: false,
    stdout: "ignore",
  });
  try {
    await eventually(async () => (await outcomes()).length > 0);
    overtaken.held[0]!.end("late");
  } finally {
    process.kill(sleeper, "SIGCONT");
    await eventually(() => overtaken.sockets[0]!.destroyed);
    await run.result();
    other.kill();
    await other;
  }
  expect((await run.result()).status).toBe("self_checked");
  expect(overtaken.requests).toHaveLength(1);
  expect(await outcomes()).toMatchObject([{ fate: "unknown" }]);
  expect(await shell(run, "ls")).toBe("done\n");
});
