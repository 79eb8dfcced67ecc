import { Message } from "../../core/model/message.ts";
import { converse, MODELS } from "../support/model-server/conversation.ts";

const LS = { tool: "bash", rawArgs: '{"timeoutSeconds": 5, "command": "ls"}' };
const steer = (text) => ({ role: "user", text });

describe.each(MODELS)("%s", (model) => {
  /** Runs a call, a wide turn, a plain answer and a reply to it, and keeps the transcript that each turn started from. */
  async function runParent() {
    const replies = [{ reasoning: "Hm.", calls: [LS] }, { calls: Array(40).fill(LS) }, { text: "Done." }];
    const conversation = await converse(model, ({ turn }) => replies[turn] ?? { calls: [LS] });
    const steps = [];
    for (let index = 0; index < 6; index++) {
      const before = [...conversation.messages];
      const { usage, stop } = await conversation.turn();
      steps.push({ before, usage });
      if (stop === "end") conversation.say("The check failed.");
    }
    return { ...conversation, steps };
  }

  test("each request starts with the one before it, and reads all of it from the cache", async () => {
    const { steps, server } = await runParent();
    expect(steps[0].usage.cacheReadTokens).toBe(0);
    for (let index = 1; index < steps.length; index++) {
      const earlier = server.requests[index - 1].blocks;
      expect(server.requests[index].blocks.slice(0, earlier.length)).toEqual(earlier);
      expect(steps[index].usage.cacheReadTokens).toBe(steps[index - 1].usage.inputTokens);
    }
  });

  test("a transcript that was stored and read back gives the same bytes", async () => {
    const { call, messages, server } = await converse(model, () => ({ reasoning: "Hm.", text: "So.", calls: [LS] }));
    const { message } = await call();
    const result = { role: "tool", callId: message.parts.at(-1).id, name: "bash", text: "é\ud83d", isError: false };
    messages.push(message, result);
    await call();
    await call({ messages: Message.array().parse(JSON.parse(JSON.stringify(messages))) });
    expect(server.requests[2].raw).toBe(server.requests[1].raw);
  });

  test("a steered fork from any earlier step reads everything up to that step", async () => {
    const { steps, call } = await runParent();
    for (const { before, usage } of steps) {
      const fork = await call({ messages: [...before, steer("Try another way.")] });
      expect(fork.usage.cacheReadTokens).toBe(usage.inputTokens);
    }
  });

  test("sibling forks share what precedes their steering, when the parent's entries are gone", async () => {
    const { steps } = await runParent();
    const { before, usage } = steps.at(-1);
    const { call } = await converse(model, () => ({ text: "Done." }));
    const first = await call({ messages: [...before, steer("Go left.")] });
    const second = await call({ messages: [...before, steer("Go right.")] });
    expect([first.usage.cacheReadTokens, second.usage.cacheReadTokens]).toEqual([0, usage.inputTokens]);
  });
});

test("Anthropic's input count includes what was read from the cache and written to it", async () => {
  const { turn } = await converse(MODELS[0], () => ({ calls: [LS] }));
  await turn();
  const { usage } = await turn();
  expect(usage.cacheWriteTokens).toBeGreaterThan(0);
  expect(usage.inputTokens).toBe(usage.cacheReadTokens + usage.cacheWriteTokens);
});
