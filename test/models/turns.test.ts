import { jest } from "@jest/globals";
import { assistantText, toolCalls } from "../../core/model/message.ts";
import { converse, MODELS } from "../support/model-server/conversation.ts";

const LS = { tool: "bash", args: { command: "ls" } };
const DONE = { text: "Done." };
const STOPS = {
  "anthropic:claude-test": { length: "max_tokens", refusal: "refusal" },
  "openai:gpt-test": { length: "max_output_tokens", refusal: "content_filter" },
  "chat:local": { length: "length", refusal: "content_filter" },
};

describe.each(MODELS)("%s", (model) => {
  test("a turn's text and calls arrive whole, and their results go back", async () => {
    const calls = [LS, { tool: "bash", rawArgs: '{ "z": 1, "command": "a\\u0000😀" }' }, LS];
    const { turn, server } = await converse(model, [{ text: "a😀b", calls }, DONE]);
    const onResponseStart = jest.fn();
    const first = await turn({ onResponseStart });

    expect(first).toMatchObject({ stop: "tool_calls", message: { model } });
    expect(first.usage.outputTokens).toBeGreaterThan(1);
    expect(assistantText(first.message)).toBe("a😀b");
    expect(toolCalls(first.message)[1]).toMatchObject({
      id: `${model.split(":")[0]}_0_1`,
      arguments: calls[1].rawArgs,
    });
    expect(onResponseStart).toHaveBeenCalledTimes(1);
    expect((await turn()).stop).toBe("end");
    expect(server.requests[1].messages.map(({ role }) => role).join(" ")).toBe("system user assistant tool tool tool");
  });

  test.each(['{"command": "ls', "[1]", '"ls"', "null", '{"\\ud83d": "\\udc00"}', '{"__proto__": {}}'])(
    "the arguments %s are returned as written, and can be sent back",
    async (rawArgs) => {
      const { turn } = await converse(model, [{ calls: [{ tool: "bash", rawArgs }] }, DONE]);
      expect(toolCalls((await turn()).message)[0].arguments).toBe(rawArgs);
      expect((await turn()).stop).toBe("end");
    },
  );

  test("a call with no arguments gets an empty object", async () => {
    const { turn } = await converse(model, [{ calls: [{ tool: "prove", rawArgs: "" }] }]);
    expect(toolCalls((await turn()).message)[0].arguments).toBe("{}");
  });

  test("an unknown tool with an illegal name is returned, and can be sent back", async () => {
    const { turn } = await converse(model, [{ calls: [{ tool: "functions.run it" }] }, DONE]);
    expect(toolCalls((await turn()).message)[0].name).toBe("functions.run it");
    expect((await turn()).stop).toBe("end");
  });

  test("missing and repeated call ids get unique ones, the same each time", async () => {
    const calls = ["same", "same", "", ""].map((id, n) => ({ id, tool: "bash", args: { n } }));
    const { turn, call } = await converse(model, () => ({ calls }));
    const rehearsal = await call();
    const turns = [await turn(), await turn(), await turn()];

    expect(turns[0].message).toEqual(rehearsal.message);
    expect(toolCalls(turns[0].message).map((part) => JSON.parse(part.arguments).n)).toEqual([0, 1, 2, 3]);
    expect(new Set(turns.flatMap(({ message }) => toolCalls(message).map(({ id }) => id))).size).toBe(12);
  });

  test.each(['{"comm', ""])("the output limit cuts a call short at '%s'", async (rawArgs) => {
    const cut = { calls: [LS, { tool: "bash", rawArgs }], stop: STOPS[model].length };
    const { turn } = await converse(model, [cut, DONE]);
    const { stop, message } = await turn();

    expect(stop).toBe("length");
    expect(toolCalls(message).map((call) => call.arguments)).toEqual(['{"command":"ls"}', rawArgs]);
    expect((await turn()).stop).toBe("end");
  });

  test("a refusal runs none of its calls", async () => {
    const { turn } = await converse(model, [{ text: "No.", calls: [LS], stop: STOPS[model].refusal }]);
    expect(await turn()).toMatchObject({ stop: "refusal", message: { parts: [{ type: "text", text: "No." }] } });
  });

  test.each([{}, { text: " \n" }, { reasoning: "Hm." }])("the empty turn %j can be sent back", async (reply) => {
    const { turn, say, server } = await converse(model, [reply, DONE]);
    expect((await turn()).stop).toBe("end");
    say("Go on.");
    await turn();
    expect(server.requests[1].turn).toBe(1);
  });

  test("empty results, NUL, lone surrogates and user messages in a row are sent in an acceptable form", async () => {
    const { turn, say, messages, server } = await converse(model, [{ text: "a\ud83d", calls: [LS, LS] }, DONE]);
    await turn();
    Object.assign(messages.at(-2), { text: "", isError: true });
    messages.at(-1).text = "a\0b\udc00 \\u0000 😀";
    say("");
    say("Hurry.");
    await turn();

    const texts = server.requests[1].messages.slice(2).map(({ text }) => text);
    expect(texts).toEqual(["a\ufffd", "(no output)", "a␀b\ufffd \\u0000 😀", "(empty)", "Hurry."]);
  });

  test("a 5 MB argument and result pass", async () => {
    const command = "x".repeat(5_000_000);
    const { turn, messages, server } = await converse(model, [{ calls: [{ tool: "bash", args: { command } }] }, DONE]);
    expect(toolCalls((await turn()).message)[0].arguments).toHaveLength(command.length + 14);
    messages.at(-1).text = command;
    await turn();
    expect(server.requests[1].messages.at(-1).text).toHaveLength(command.length);
  });

  test("a request without tools has no list of them", async () => {
    const { turn, messages, server } = await converse(model, [DONE]);
    messages[0].tools = [];
    await turn();
    expect(server.requests[0].body).not.toHaveProperty("tools");
  });

  test("reasoning goes back to the service that wrote it", async () => {
    const { turn, server } = await converse(model, [{ reasoning: "plum", calls: [LS] }, DONE]);
    await turn();
    await turn();
    expect(server.requests[1].raw).toMatch(/"(thinking|reasoning_content)":"plum"|"encrypted_content":.*"pl".*"um"/);
  });

  test.each([...MODELS, "chat:other"].filter((other) => other !== model))(
    "a transcript moves to %s without its reasoning, and with ids that fit",
    async (other) => {
      const reply = { reasoning: "plumplum", text: "Looking.", calls: [{ ...LS, id: "functions.bash:0" }, LS] };
      const { turn, server } = await converse(model, [reply, DONE]);
      await turn();
      await turn({ model: other });
      expect(server.requests[1].raw).not.toMatch(/plum|functions\.bash|msg_0/);
      expect(server.requests[1].messages).toContainEqual({ role: "assistant", text: "Looking." });
    },
  );

  test("options reach the body as written, whatever the package thinks of the model", async () => {
    const options = { temperature: 1.5, top_p: 0.5, maxOutputTokens: 77, contextTokens: 9000 };
    const { turn, server } = await converse(model, [DONE], options);
    await turn();
    const { body } = server.requests[0];
    expect(body).toMatchObject({ temperature: 1.5, top_p: 0.5 });
    expect(body.max_tokens ?? body.max_output_tokens).toBe(77);
    expect(body).not.toHaveProperty("contextTokens");
  });
});

describe("anthropic", () => {
  const [model] = MODELS;

  test("empty and redacted thinking go back, also to another of its models", async () => {
    const { turn, server } = await converse(model, [{ reasoning: "", redacted: true, calls: [LS] }, DONE]);
    await turn();
    await turn({ model: "anthropic:claude-other" });
    const types = server.requests[1].body.messages[1].content.map(({ type }) => type);
    expect(types).toEqual(["thinking", "redacted_thinking", "tool_use"]);
  });

  test("a paused turn is sent back until it ends, and counts as one", async () => {
    const { turn, server } = await converse(model, [{ text: "One.", stop: "pause_turn" }, { calls: [LS] }, DONE]);
    const { message, usage } = await turn();

    expect(message.parts.map(({ type }) => type)).toEqual(["text", "tool_call"]);
    expect(server.requests[1].messages.at(-1)).toEqual({ role: "assistant", text: "One." });
    expect(usage.inputTokens).toBeGreaterThan(2 * usage.cacheReadTokens);
    expect((await turn()).stop).toBe("end");
  });

  test("a model that the package does not know gets room for a large file", async () => {
    const { turn, server } = await converse("anthropic:new-model", [DONE]);
    await turn();
    expect(server.requests[0].body.max_tokens).toBe(32_000);
  });

  test("betas become a header, and cache_control shapes the breakpoints", async () => {
    const cache_control = { type: "ephemeral", ttl: "1h" };
    const { turn, server } = await converse(model, [DONE], { betas: ["a", "b"], cache_control });
    await turn();
    expect(server.requests[0].headers["anthropic-beta"]).toContain("a,b");
    expect(server.requests[0].body.system[0].cache_control).toEqual(cache_control);
  });
});

test("openai stores nothing, routes by the cache key and leaves optional arguments optional", async () => {
  const { turn, server } = await converse("openai:gpt-test", [DONE]);
  await turn();
  expect(server.requests[0].body).toMatchObject({
    store: false,
    prompt_cache_key: "run-1",
    tools: [{ strict: false }],
  });
});

describe("chat", () => {
  const stream = (chunk) => ({
    status: 200,
    headers: { "content-type": "text/event-stream" },
    body: `data: ${JSON.stringify(chunk)}\n\n`,
  });

  test("no key is sent when none was given, whatever the worker's environment holds", async () => {
    const { turn, server } = await converse("chat:local", [DONE]);
    const env = jest.replaceProperty(process, "env", { ...server.env });
    await turn({ access: { baseUrl: `${server.env.OPENAI_BASE_URL}/` } }).finally(() => env.restore());
    expect(server.requests[0].headers).not.toHaveProperty("authorization");
  });

  test("cached tokens are read from llama.cpp's timings when its usage lacks them", async () => {
    const choices = [{ delta: { content: "Hi" }, finish_reason: "stop" }];
    const reply = stream({ choices, usage: { prompt_tokens: 50, completion_tokens: 1 }, timings: { cache_n: 40 } });
    const { turn } = await converse("chat:local", [reply]);
    expect((await turn()).usage).toEqual({
      inputTokens: 50,
      outputTokens: 1,
      cacheReadTokens: 40,
      cacheWriteTokens: 0,
    });
  });

  test("a call counts even if the server says stop, and its thought signature goes back", async () => {
    const extra_content = { google: { thought_signature: "sig" } };
    const tool_calls = [{ id: "a", function: { name: "bash", arguments: "{}" }, extra_content }];
    const reply = stream({ choices: [{ delta: { tool_calls }, finish_reason: "stop" }] });
    const { turn, server } = await converse("chat:local", [reply, DONE]);
    expect((await turn()).stop).toBe("tool_calls");
    await turn();
    expect(server.requests[1].body.messages[2].tool_calls[0].extra_content).toEqual(extra_content);
  });
});

describe("the test server rejects", () => {
  test.each(MODELS)("a call without its result, on %s", async (model) => {
    const { turn, call, messages } = await converse(model, [{ calls: [LS, LS] }, DONE]);
    await turn();
    messages.pop();
    expect((await call()).reason).toContain("without a result");
  });

  test.each(MODELS.slice(0, 2))("altered reasoning, on %s", async (model) => {
    const { turn, server, messages } = await converse(model, [{ reasoning: "Hm.", calls: [LS] }, DONE]);
    await turn();
    messages[2].parts[0].text += "!";
    await turn();
    expect(server.rejections[0]).toMatch(/invalid signature|could not be verified/);
  });
});
