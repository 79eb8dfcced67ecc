import { fileURLToPath } from "node:url";
import { loadTask } from "../../client/index.ts";
import { bash, KEYS, stepsOf, useDrover, useModelServers, WIRE_MODELS } from "../support/drover.ts";
import { scratch } from "../support/shared-stack.ts";
import { taskFile } from "../support/task-file.ts";

const { drover } = useDrover(KEYS);
const serve = useModelServers();
const EXAMPLE = fileURLToPath(new URL("../../examples/own-loop/loop.ts", import.meta.url));

async function start(file: string, { task: { model, modelOptions } }, more = {}) {
  const task = { ...(await loadTask(file, { model })), modelOptions, checks: ["test -f fixed"], ...more };
  return (await drover()).start(task, { workspace: scratch() });
}

const turnsOf = async (run) => (await stepsOf(run)).filter(({ intent }) => intent.tool === "model_turn");

test.concurrent("the example's loop is gated, forks, is cached and metered, and its steps do not grow", async () => {
  const server = await serve(({ turn, messages }) => {
    if (turn < 4) return { reasoning: `Thought ${turn}.`, calls: [bash(`seq ${turn}000 ${turn}999`)] };
    return messages.at(-1).text.includes("Really") ? { calls: [bash("touch fixed")] } : { text: "It is fixed." };
  });
  const run = await start(EXAMPLE, server);
  const info = await run.result();
  expect([info.status, server.rejections]).toEqual(["rejected", []]);
  const turns = await turnsOf(run);
  const sizes = turns.map(({ intent, outcome }) => JSON.stringify([intent, outcome]).length);
  expect(sizes[4]).toBeLessThan(sizes[2] * 1.1);
  expect(info.usage.turns).toBe(5);
  expect(info.usage.cacheReadTokens).toBeGreaterThan(info.usage.inputTokens / 3);
  const { blocks, raw } = server.requests.at(-1);
  expect(raw).toContain("Thought 0.");

  const [branch] = await run.fork({ at: turns[4].seq - 2, steer: "Really fix it." });
  expect(await branch.result()).toMatchObject({ status: "verified", output: "It is fixed." });
  expect(server.requests).toHaveLength(7);
  expect(server.requests.at(-1).blocks.slice(0, blocks.length)).toEqual(blocks);
  expect((await branch.replay()).problems).toEqual([]);
});

test.concurrent("the loop pauses at its limit on tokens", async () => {
  const server = await serve(() => ({ calls: [bash("seq 2000")] }));
  const run = await start(EXAMPLE, server, { limits: { tokens: 3000 } });
  expect((await run.result()).status).toBe("paused");
  expect(server.requests.length).toBeLessThan(5);
});

const EDITING = `export default defineTask({
  output: z.array(z.string()),
  async run(task) {
    const tools = [tool("look", "reversible", () => {})];
    const messages = [{ role: "user", text: "One." }, { role: "assistant", text: "Made up." }, { role: "user", text: "Two." }];
    const reply = await task.model({ messages, tools });
    const unanswered = await outcome(task.model({ messages: [...messages, reply], tools }));
    const result = { role: "tool", callId: reply.calls[0].id, text: "Seen." };
    const last = await task.model({ messages: [messages[2], { ...reply }, result], tools });
    return [unanswered, last.text, await task.model("A question."), await outcome(task.model({ messages }))];
  },
});`;

test.concurrent.each(WIRE_MODELS)("%s: code may write, drop and copy messages", async (model) => {
  const replies = [
    { calls: [{ tool: "look" }] },
    { text: "Last." },
    { text: "Answer." },
    { status: 400, body: { error: { message: "prompt is too long: 9000 tokens > 8000 maximum" } } },
  ];
  const server = await serve(replies, model);
  const { output } = await (await start(taskFile(EDITING), server, { checks: [] })).result();
  expect(server.rejections).toEqual([]);
  expect(output).toEqual([
    expect.stringContaining("has no result"),
    "Last.",
    "Answer.",
    expect.stringContaining("Send fewer"),
  ]);
  expect(server.requests[1].messages.map(({ text }) => text).slice(1)).toEqual(["Two.", "Seen."]);
});
