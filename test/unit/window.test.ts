import fc from "fast-check";
import { askWindow, isLocal, truncatedAt } from "../../activities/model/local-server.ts";
import {
  canShrink,
  compacted,
  lastTurns,
  notesLength,
  notesRequest,
  retold,
  STATE_HEADING,
} from "../../core/run/compaction.ts";
import { contextWith, estimate, estimateText, fittedResult } from "../../core/run/window.ts";
import { startModelServer } from "../support/model-server/index.ts";

const SYSTEM = { role: "system", text: "Rules.", tools: [] };
const user = (text) => ({ role: "user", text });
const said = (text) => ({ role: "assistant", model: "chat:x", parts: [{ type: "text", text }] });
const result = (text) => ({ role: "tool", callId: "a", name: "bash", text, isError: false });
const RECORDS = { prompt: "The task.", notes: "Notes.", ledger: { plan: null }, services: [], window: 200_000 };

const SEEDED = { seed: 17, numRuns: 60 };
const windows = fc.integer({ min: 8000, max: 200_000 });
const texts = fc
  .tuple(fc.constantFrom("word ", "12345\n", "語", '"\\'), fc.integer({ min: 0, max: 30_000 }))
  .map(([unit, length]) => unit.repeat(length / unit.length));
const conversations = fc.array(fc.oneof(texts.map(user), texts.map(said), texts.map(result)), {
  maxLength: 30,
  size: "max",
});

test("one turn's results take at most half of the window, and leave room for notes", () => {
  const turns = fc.array(texts, { minLength: 1, maxLength: 8 });
  fc.assert(
    fc.property(windows, fc.integer({ min: 0, max: 65 }), turns, (window, percent, results) => {
      const choice = { model: "chat:x", modelOptions: { contextTokens: window } };
      const start = Math.floor((window * percent) / 100);
      const end = results.reduce((contextTokens, text, index) => {
        const fitted = fittedResult(text, { state: { contextTokens }, choice, index, count: results.length });
        return contextWith(contextTokens, result(fitted));
      }, start);
      const notices = 50 * results.length;
      expect(end).toBeLessThanOrEqual(Math.min(0.9 * window, start + window / 2) + notices);
    }),
    SEEDED,
  );
});

test("results that fit are left whole, and so are those of a model with no window", () => {
  const text = "word ".repeat(6000);
  const fitted = (model, contextTokens) =>
    fittedResult(text, { state: { contextTokens }, choice: { model, modelOptions: {} }, index: 0, count: 6 });
  expect([fitted("openai:x", 50_000), fitted("agent:claude", 5_000_000)]).toEqual([text, text]);
});

test("however long a conversation is, its retelling fits, and so does what follows it", () => {
  fc.assert(
    fc.property(windows, conversations, (window, rest) => {
      const old = [SYSTEM, user("The task."), ...rest];
      expect(estimate(retold(old, notesRequest(400), 0.6 * window))).toBeLessThan(0.8 * window);
      const notes = lastTurns(old, window / 10);
      const next = compacted(old, { ...RECORDS, notes, window });
      expect(next.at(-1).text).toContain(notes);
      expect(estimate(next)).toBeLessThan(0.4 * window);
      expect(canShrink(next, { before: window, now: window })).toBe(false);
    }),
    SEEDED,
  );
});

test("the longest notes and messages fit beside tools that take most of the window", () => {
  const old = [
    { ...SYSTEM, text: "Rules. ".repeat(1300) },
    user("The task."),
    ...Array(10).fill(user("word ".repeat(900))),
  ];
  const notes = "abc".repeat(notesLength(old, 4096).most);
  expect(estimate(compacted(old, { ...RECORDS, notes, window: 4096 }))).toBeLessThan(0.95 * 4096);
});

test("a follow-up is kept whole however much came after it, and news of shared state crowds out nothing", () => {
  const prompt = `Now mend the parser. ${"Mind this. ".repeat(1000)}`;
  const remarks = Array.from({ length: 12 }, (_, index) => `Remark ${index}.`);
  const all = ["The first task.", `A follow-up: ${prompt}`, ...remarks, ...Array(20).fill(`${STATE_HEADING}\nn: 1`)];
  const kept = compacted([SYSTEM, ...all.map(user)], { ...RECORDS, prompt });
  expect(kept.slice(0, -1).map(({ text }) => text)).toEqual(["Rules.", all[0], all[1], ...remarks.slice(2)]);
});

test("digits and other scripts are taken to make more tokens", () => {
  expect(["abcdef", "123456", "語語語語語語"].map(estimateText)).toEqual([2, 4, 4]);
});

describe("a count shows that the prompt was cut", () => {
  const words = (count) => "word ".repeat(count);
  const grown = [SYSTEM, user(words(1500)), said("Hm."), result(words(1000))];

  test.each([
    ["if it is below the number of words", [SYSTEM, user(words(5000))], { counted: 2050 }, 2050],
    ["if it has not grown with the prompt", grown, { counted: 3900, before: 4000 }, 4000],
    ["not if it has", grown, { counted: 5100, before: 4000 }, undefined],
    [
      "not if a template may have dropped reasoning",
      [...grown, user("Go.")],
      { counted: 3900, before: 4000 },
      undefined,
    ],
    ["not if the server counts nothing", grown, { counted: 0, before: 4000 }, undefined],
    ["not if it is far below a known window", grown, { counted: 1200, before: 4000, window: 32_000 }, undefined],
    [
      "not if the text is one long token after another",
      [SYSTEM, user(" ".repeat(90_000))],
      { counted: 1200 },
      undefined,
    ],
  ])("%s", (_, messages, counts, expected) => {
    expect(truncatedAt(messages, counts)).toBe(expected);
  });
});

test("only a Chat Completions server on a private address counts as local", () => {
  const hosts = ["localhost", "[::1]", "192.168.1.9", "gpu.local", "openrouter.ai", "8.8.8.8"];
  expect(hosts.filter((host) => isLocal("chat:x", { baseUrl: `http://${host}/v1` }))).toEqual(hosts.slice(0, 4));
  expect(isLocal("openai:x", { baseUrl: "http://localhost/v1" })).toBe(false);
});

test.each([
  ["llama.cpp", "/props", { default_generation_settings: { n_ctx: 4096 } }, 4096],
  [
    "Ollama",
    "/api/ps",
    {
      models: [
        { name: "big:latest", context_length: 9 },
        { name: "qwen:latest", context_length: 4096 },
      ],
    },
    4096,
  ],
  [
    "LM Studio",
    "/api/v0/models",
    { data: [{ id: "qwen", max_context_length: 32_768, loaded_context_length: 4096 }] },
    4096,
  ],
  ["vLLM", "/v1/models", { data: [{ id: "qwen", max_model_len: 4096 }] }, 4096],
  ["a router with no model of its own", "/props", { default_generation_settings: { n_ctx: 0 } }, undefined],
  ["a web server", "/props", "<html>", undefined],
])("the window of %s is read from %s", async (_, path, document, expected) => {
  const server = await startModelServer([], { [path]: document });
  const request = {
    model: "chat:qwen",
    access: { baseUrl: server.env.OPENAI_BASE_URL },
    signal: new AbortController().signal,
  };
  expect(await askWindow(request).finally(() => server.stop())).toBe(expected);
});
