import type { ServerResponse } from "node:http";
import { join } from "node:path";
import { fileURLToPath } from "node:url";
import { execaNode } from "execa";
import { backgroundEnvironment } from "../client/stack/environment.ts";
import { ensureStack, stopStack } from "../client/stack/index.ts";
import { readState } from "../client/stack/state.ts";
import { readSettings } from "../store/settings.ts";
import { bash, cli, eventually, plan, script, shell, stepsOf, useDrover, wrapUp } from "./support/drover.ts";
import { site } from "./support/network.ts";
import { scratch, sharedEnv } from "./support/shared-stack.ts";

const WORKER = fileURLToPath(new URL("../dist/worker.js", import.meta.url));

/** A stack whose worker a test may harm. */
function useOwnStack(more = {}) {
  const env = { ...more, DROVER_HOME: join(scratch(), "home") };
  const settings = readSettings({ ...sharedEnv, ...env });
  const sdk = useDrover(env);
  afterAll(() => stopStack(settings));
  return { ...sdk, env, settings, workerPid: () => readState(settings.home)!.parts.worker!.pid };
}

const [killed, stopped] = [useOwnStack(), useOwnStack()];
const ceiling = join(scratch({ "ceiling.yaml": "network: ['*.example.com']" }), "ceiling.yaml");
const capped = useOwnStack({ DROVER_GRANT_CEILING: ceiling });

/** A run whose command has reached a counter, and waits for the answer. Later requests are answered at once. */
async function inMidRequest(stack: typeof killed, grant: "network" | "fetchOnly") {
  let first: ServerResponse | undefined;
  const counter = await site((_, response) => (first ? response.end("again") : (first = response)));
  const command = `echo tried >> tries; curl -sS ${grant === "network" ? "-d 1" : ""} ${counter.url}`;
  const { run } = await stack.start({ grants: { [grant]: [counter.host] }, turns: [plan(), bash(command), wrapUp] });
  const response = await eventually(() => first);
  const outcomes = async () =>
    (await stepsOf(run)).flatMap((step) => (step.kind === "tool" && step.intent.tool === "bash" ? step.outcome : []));
  return { run, counter, response, outcomes };
}

test.concurrent("after a kill, a command that posted is unknown, and one that fetched is run again", async () => {
  const [post, fetch] = await Promise.all([inMidRequest(killed, "network"), inMidRequest(killed, "fetchOnly")]);
  process.kill(killed.workerPid(), "SIGKILL");
  for (const { run } of [post, fetch]) expect((await run.result()).status).toBe("self_checked");

  expect(post.counter.requests).toHaveLength(1);
  expect(await post.outcomes()).toMatchObject([
    { fate: "unknown", isError: true, text: expect.stringContaining(`:${post.counter.port}`) },
  ]);
  expect(await shell(post.run, "ls")).toBe("done\n");
  expect(fetch.counter.requests).toHaveLength(2);
  expect(await fetch.outcomes()).toMatchObject([{ exitCode: 0, stdout: "again" }]);
  expect(await shell(fetch.run, "cat tries")).toBe("tried\n");
});

test.concurrent(
  "a worker that wakes after the timeout cannot commit the post that another called unknown",
  async () => {
    const { run, counter, response, outcomes } = await inMidRequest(stopped, "network");
    const { databaseUrl, temporal } = await ensureStack(stopped.settings);
    const env = backgroundEnvironment({ ...stopped.settings, databaseUrl, temporal });
    const sleeper = stopped.workerPid();
    process.kill(sleeper, "SIGSTOP");
    // A stopped worker's open polls would swallow one retry after another for a minute. A restart of Temporal ends them.
    const server = () => readState(stopped.settings.home)!.parts.temporal;
    const { pid } = server()!;
    process.kill(pid, "SIGKILL");
    await eventually(() => server()?.ready && server()?.pid !== pid);
    const other = execaNode(WORKER, { env, extendEnv: false, nodeOptions: [], reject: false, stdout: "ignore" });
    try {
      await eventually(async () => (await outcomes()).length > 0);
      response.end("late");
    } finally {
      process.kill(sleeper, "SIGCONT");
      await eventually(() => counter.sockets[0]!.destroyed);
      await run.result();
      other.kill();
      await other;
    }
    expect((await run.result()).status).toBe("self_checked");
    expect(counter.requests).toHaveLength(1);
    expect(await outcomes()).toMatchObject([{ fate: "unknown" }]);
    expect(await shell(run, "ls")).toBe("done\n");
  },
);

test.concurrent("no task gets more than the worker's ceiling", async () => {
  const server = await site();
  expect((await capped.play({ grants: { network: ["api.example.com"] }, turns: [plan(), wrapUp] })).info).toMatchObject(
    {
      status: "self_checked",
    },
  );

  const model = script([plan(), bash(`curl -sS ${server.url}`), wrapUp]);
  const { exitCode, stdout, stderr } = await cli(["run", "Fetch it.", "--model", model, "--allow-host", server.host], {
    env: capped.env,
  });
  expect(exitCode).not.toBe(0);
  expect(stdout + stderr).toMatch(new RegExp(`ceiling[^]*${server.host}|${server.host}[^]*ceiling`));
  expect(server.sockets).toEqual([]);
});
