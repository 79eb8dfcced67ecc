import { callModel } from "../../activities/model/model.ts";
import { UsageError } from "../../core/errors.ts";
import { modelAccess } from "../../core/model/access.ts";
import { ModelName, ModelOptions, parseModel } from "../../core/model/model.ts";
import { Script } from "../../core/model/script.ts";

const problem = (schema, value) => schema.safeParse(value).error?.issues[0].message;

test("a model's name may hold colons and slashes", () => {
  expect(parseModel("chat:hf.co/a/b:Q4")).toEqual({ provider: "chat", name: "hf.co/a/b:Q4" });
});

test.each(["gpt-5", "google:gemini", "chat:", "chat: x", "openai:a\nb"])("%j is not a model", (name) => {
  expect(problem(ModelName, name)).toContain("Use anthropic:NAME");
  expect(() => parseModel(name)).toThrow(UsageError);
});

test("a provider's own fields are kept", () => {
  const options = { temperature: 0, maxOutputTokens: 5, thinking: { type: "adaptive" }, top_k: 3 };
  expect(ModelOptions.parse(options)).toEqual(options);
});

test.each([
  [{ baseURL: "http://localhost" }, "spelled baseUrl"],
  [{ baseUrl: "localhost:8080" }, "http or https URL"],
  [{ topP: 1 }, "top_p"],
  [{ api_key: "x" }, "stored with the task"],
  [{ messages: [] }, "cannot be set"],
])("the options %j are refused", (options, message) => {
  expect(problem(ModelOptions, options)).toContain(message);
});

test("access comes from the provider's variables, trimmed, and the task's base URL wins", () => {
  const env = { ANTHROPIC_API_KEY: " a\n", ANTHROPIC_BASE_URL: "", OPENAI_BASE_URL: "http://localhost:1/v1" };
  expect(modelAccess("anthropic:m", {}, env)).toEqual({ apiKey: "a" });
  expect(modelAccess("chat:m", {}, env)).toEqual({ baseUrl: "http://localhost:1/v1" });
  expect(modelAccess("chat:m", { baseUrl: "http://[::1]:2" }, env)).toEqual({ baseUrl: "http://[::1]:2" });
  expect(modelAccess("script:f", {}, env)).toEqual({});
});

test.each([
  ["anthropic:m", { OPENAI_API_KEY: "secret" }, "Set ANTHROPIC_API_KEY"],
  ["openai:m", { OPENAI_API_KEY: " " }, "Set OPENAI_API_KEY"],
  ["openai:m", { OPENAI_API_KEY: "secret\nx" }, "OPENAI_API_KEY holds"],
  ["openai:m", { OPENAI_API_KEY: "secret…" }, "OPENAI_API_KEY holds"],
  ["chat:m", {}, "Set OPENAI_BASE_URL"],
  ["chat:m", { OPENAI_BASE_URL: "http://me:secret@localhost/v1" }, "OPENAI_BASE_URL must be"],
  ["chat:m", { OPENAI_BASE_URL: "http://localhost/v1?key=secret" }, "OPENAI_BASE_URL must be"],
])("%s with %j names the variable and not its value", (model, env, message) => {
  const attempt = () => modelAccess(model, {}, env);
  expect(attempt).toThrow(UsageError);
  expect(attempt).toThrow(message);
  expect(attempt).not.toThrow("secret");
});

test.each([
  [[], "expected a script"],
  [{ turns: [] }, "at least one turn"],
  [{ turns: [{ call: [] }] }, 'unknown key "call"'],
  [{ turns: [{ calls: [{ args: {} }] }] }, "a tool's name"],
])("the script %j is refused", (script, message) => {
  expect(problem(Script, script)).toContain(message);
});

test("a script plays by the count of its own turns, and says when it runs out", async () => {
  const script = Script.parse({ turns: [{ calls: [{ tool: "prove" }, { tool: "x", args: [1] }] }, { text: "Done." }] });
  const messages = [
    { role: "system", text: "", tools: [] },
    { role: "assistant", model: "chat:other", parts: [] },
  ];
  const signal = new AbortController().signal;
  const play = () => callModel({ model: "script:f", options: {}, access: {}, script, messages, cacheKey: "", signal });

  const first = await play();
  expect(first).toMatchObject({ stop: "tool_calls", usage: { inputTokens: 0, outputTokens: 0 } });
  expect(first.message.parts).toEqual([
    { type: "tool_call", id: "call_2_0", name: "prove", arguments: "{}" },
    { type: "tool_call", id: "call_2_1", name: "x", arguments: "[1]" },
  ]);
  expect(await play()).toEqual(first);
  messages.push(first.message);
  const second = await play();
  expect(second).toMatchObject({ stop: "end", message: { parts: [{ text: "Done." }] } });
  messages.push(second.message);
  expect(await play()).toMatchObject({ type: "fatal", reason: expect.stringContaining("needs turn 3") });
});
