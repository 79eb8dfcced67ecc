import { join } from "node:path";
import { loadTask } from "../../client/index.ts";
import {
  bash,
  byTurn,
  cli,
  finish,
  giveUp,
  held,
  KEYS,
  plan,
  prove,
  stepsOf,
  useDrover,
  useModelServers,
  WIRE_MODELS,
  wrapUp,
  write,
} from "../support/drover.ts";
import { site } from "../support/network.ts";
import { scratch } from "../support/shared-stack.ts";

const { start, play } = useDrover(KEYS);
const serve = useModelServers();

describe("a fork with another task", () => {
  test.concurrent("runs the checks again under its new grant, and an unrelated edit gets no credit", async () => {
    const { host, url, requests } = await site();
    // The task names no address, so the run is not paused for the grant at its start.
    const task = { prompt: "Do the task.", checks: ['curl -sf "$(cat address)" >/dev/null 2>&1'] };
    const turns = [[plan(), write("done", "")], [prove, finish()], giveUp];
    const { run } = await start({ ...task, files: { address: url }, limits: { attempts: 1 }, turns });
    if ((await run.result()).status === "paused") await run.resume();
    expect((await run.result()).status).toBe("rejected");
    expect(requests).toEqual([]);

    const at = (await stepsOf(run)).findLast(({ kind }) => kind === "tool").seq;
    const [branch] = await run.fork({ at, task: { ...task, grants: { fetchOnly: [host] } } });
    const { verdict } = await branch.result();
    expect(verdict.checks[0]).toMatchObject({ status: "VERIFIED", atStart: "passed" });
  });

  test.concurrent("runs the checks again under its new limits", async () => {
    const task = { prompt: "Do the task.", checks: ["head -c 50000000 /dev/zero && sleep 0.5"] };
    const { run, info, steps } = await play({ ...task, limits: { attempts: 1, output: "1MB" }, turns: [finish()] });
    expect(info.status).toBe("rejected");
    const [branch] = await run.fork({ at: steps.at(-2).seq, task: { ...task, limits: { output: "1GB" } } });
    expect((await branch.result()).status).toBe("unchanged");
  });

  test.concurrent.each(WIRE_MODELS)("offers its new tool and its new output to %s", async (model) => {
    const server = await serve(byTurn([bash("true"), { tool: "weather", args: {} }]), model);
    const { run, steps } = await play(server.task);
    const source = `
      import { defineTask, defineTool, z } from "drover/workflow";
      const weather = defineTool({ name: "weather", description: "", input: z.object({}), tier: "reversible", run: () => "Rain." });
      export default defineTask({ prompt: "Do the task.", tools: [weather] });`;
    const task = await loadTask(join(scratch({ "task.ts": source }), "task.ts"));
    const at = steps.find(({ kind }) => kind === "tool").seq;
    const forkWith = async (changed) => {
      const sent = server.requests.length;
      const [branch] = await run.fork({ at, task: changed });
      await branch.result();
      return { branch, body: server.requests[sent].body };
    };

    const { branch, body } = await forkWith(task);
    const names = ({ tools }) => tools.map((tool) => (tool.function ?? tool).name);
    expect(names(body)).toEqual([...names(server.requests[0].body), "weather"]);
    expect((await stepsOf(branch)).find(({ intent }) => intent.tool === "weather").outcome.text).toBe("Rain.");

    const { body: typed } = await forkWith({ prompt: "Do the task.", output: { type: "number" } });
    expect(JSON.stringify(typed.tools)).toContain('"output":{"type":"number"}');
  });
});

test.concurrent.each(["steer", "cancel"])("the trace says that a %s has withdrawn a held intent", async (kind) => {
  const { run } = await start({ approve: ["bash"], turns: [bash("touch risky"), giveUp] });
  const { id } = await held(run);
  await (kind === "steer" ? run.steer("Leave that.") : run.cancel());
  await run.result();
  const { outcome } = (await stepsOf(run)).find((step) => step.kind === kind);
  expect(outcome).toEqual({ withdrawn: { id, summary: "bash: touch risky" } });
  expect((await cli(["log", run.id])).stdout).toContain(`Intent ${id} is withdrawn, unanswered`);
});

test.concurrent("a second revert names its own step", async () => {
  const { run } = await play({ turns: [plan(), wrapUp] });
  await run.revert(4);
  await run.revert(2);
  expect(await run.info()).toMatchObject({ status: "paused", summary: "It was reverted to step 2." });
});
