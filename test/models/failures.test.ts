import { converse, MODELS } from "../support/model-server/conversation.ts";
import { API_KEY } from "../support/model-server/index.ts";

const LS = { tool: "bash", args: { command: "ls" } };
const refusal = (status, type, message) => ({ status, body: { type: "error", error: { type, code: type, message } } });

async function outcome(model, reply, overrides = {}) {
  const { call, server } = await converse(model, [reply]);
  const result = await call(overrides);
  expect(server.rejections).toEqual([]);
  expect(server.requests).toHaveLength(1);
  return result;
}

describe.each(MODELS)("%s", (model) => {
  const keyVariable = model.startsWith("anthropic") ? "ANTHROPIC_API_KEY" : "OPENAI_API_KEY";

  test.each([408, 409, 429, 500, 529])("HTTP %i is to be retried, by the caller alone", async (status) => {
    const result = await outcome(model, { status, headers: { "retry-after": "7" } });
    expect(result).toEqual({ type: "retry", reason: expect.stringContaining(`HTTP ${status}`), afterMs: 7000 });
  });

  test.each(["cut", "reset"])("a stream that is %s after a whole call is retried", async (fault) => {
    expect((await outcome(model, { calls: [LS], fault })).type).toBe("retry");
  });

  test.each([{}, { text: "Well" }])("an error event after %j is retried", async (content) => {
    const result = await outcome(model, { ...content, error: { type: "overloaded_error", message: "Overloaded" } });
    expect(result).toMatchObject({ type: "retry", reason: expect.stringContaining("Overloaded") });
  });

  test.each([{}, { text: "Well" }])("an event about the quota after %j pauses", async (content) => {
    const result = await outcome(model, { ...content, error: { type: "insufficient_quota", message: "Pay up." } });
    expect(result.type).toBe("pause");
  });

  test("a server that is down is retried, and named", async () => {
    const { call, server } = await converse(model, []);
    await server.stop();
    expect(await call()).toMatchObject({ type: "retry", reason: expect.stringMatching(/127\.0\.0\.1.*ECONNREFUSED/) });
  });

  test("a wrong key pauses and names its variable", async () => {
    const { call, server } = await converse(model, []);
    const baseUrl = server.env[keyVariable.replace("API_KEY", "BASE_URL")];
    const result = await call({ access: { apiKey: "sk-wrong", baseUrl } });
    expect(result).toMatchObject({ type: "pause", reason: expect.stringContaining(`Set ${keyVariable}`) });
  });

  test("a base URL in the other provider's convention fails with the cure", async () => {
    const { call, server } = await converse(model, []);
    const baseUrl = model.startsWith("anthropic") ? server.env.OPENAI_BASE_URL : server.env.ANTHROPIC_BASE_URL;
    const result = await call({ access: { apiKey: API_KEY, baseUrl } });
    expect(result).toMatchObject({ type: "fatal", reason: expect.stringMatching(/_BASE_URL, which .* \/v1/) });
  });

  test("a web page in place of a stream fails at once", async () => {
    const result = await outcome(model, { status: 200, headers: { "content-type": "text/html" }, body: "<html>" });
    expect(result).toMatchObject({ type: "fatal", reason: expect.stringContaining("not an event stream") });
  });

  test("a reason is one short line without the key, wherever the server echoes it", async () => {
    const message = `\u001b[2Jbad\nkey ${`${API_KEY} `.repeat(100_000)}`;
    for (const reply of [
      refusal(400, "x", message),
      { status: 502, body: message },
      { error: { type: "x", message } },
    ]) {
      const { reason } = await outcome(model, reply);
      expect(reason).toContain("bad key [key]");
      expect(reason).not.toMatch(/sk-|\p{C}/u);
      expect(reason.length).toBeLessThan(800);
    }
  });

  test("aborting in mid-stream rejects with the signal's reason", async () => {
    const { call } = await converse(model, [{ text: "Well", fault: "hang" }]);
    const controller = new AbortController();
    const reason = new Error("cancelled");
    await expect(call({ signal: controller.signal, onResponseStart: () => controller.abort(reason) })).rejects.toBe(
      reason,
    );
  });
});

test("a server that stalls, before or in its answer, is retried", async () => {
  const replies = [new Promise(() => {}), { text: "Well", fault: "hang" }];
  const conversations = await Promise.all(MODELS.flatMap((model) => replies.map((it) => converse(model, () => it))));
  const results = await Promise.all(conversations.map(({ call }) => call({ stallTimeoutMs: 100 })));
  expect(results).toEqual(Array(6).fill({ type: "retry", reason: expect.stringContaining("Timeout") }));
});

test.each([
  [{ "retry-after-ms": "250", "retry-after": "1" }, 250],
  [{ "retry-after": "Wed, 21 Oct 2015 07:28:00 GMT" }, 0],
  [{ "retry-after": "999999" }, 3_600_000],
  [{ "retry-after": "soon" }, undefined],
  [{}, undefined],
])("the headers %j ask for a wait of %s ms", async (headers, afterMs) => {
  expect(await outcome(MODELS[0], { status: 429, headers })).toEqual({
    type: "retry",
    reason: expect.any(String),
    afterMs,
  });
});

test.each([
  ["pause", 400, "invalid_request_error", "Your credit balance is too low", "Add credit"],
  ["pause", 400, "invalid_request_error", "You have reached your specified API usage limits", "Add credit"],
  ["pause", 429, "rate_limit_error", "You have reached your monthly spend limit", "Add credit"],
  ["pause", 429, "insufficient_quota", "You exceeded your current quota", "Add credit"],
  ["pause", 402, "payment", "Insufficient credits", "Add credit"],
  ["retry", 429, "rate_limit_exceeded", "Rate limit reached. Add a payment method under billing", "rate limits"],
  ["pause", 400, "INVALID_ARGUMENT", "API key expired. Please renew the API key.", "valid key"],
  ["pause", 400, "invalid", "Incorrect API key provided: xa***", "valid key"],
  ["pause", 403, "ExpiredTokenException", "The security token included in the request is expired", "valid key"],
  ["retry", 429, "ThrottlingException", "Too many tokens, please wait before trying again.", "rate limits"],
  ["retry", 424, "ModelErrorException", "The model has failed", "provider's status"],
  ["pause", 403, "permission_error", "Not allowed", "may use this model"],
  ["fatal", 404, "not_found_error", "model: claude-test", "model's name"],
  ["fatal", 307, "moved", "Moved", "Redirects are not followed"],
])("%s for HTTP %i, %s: %s", async (type, status, errorType, message, cure) => {
  for (const model of MODELS) {
    const result = await outcome(model, refusal(status, errorType, message));
    expect(result).toMatchObject({ type, reason: expect.stringContaining(cure) });
    expect(result.reason).toContain(message);
  }
});

test.each([
  ["schema_enforcement_failed", "retry"],
  ["model_context_window_exceeded", "overflow"],
])("a turn that stops with %s is discarded", async (stop, type) => {
  expect((await outcome(MODELS[0], { calls: [LS], stop })).type).toBe(type);
});

test.each([
  ["Anthropic", 400, "prompt is too long: 213462 tokens > 200000 maximum", 200_000],
  ["Anthropic", 400, "input length and `max_tokens` exceed context limit: 188240 + 32000 > 200000", 200_000],
  ["Anthropic", 413, "Request exceeds the maximum allowed number of bytes.", undefined],
  ["OpenAI", 400, "Your input exceeds the context window of this model.", undefined],
  ["vLLM", 400, "This model's maximum context length is 8192 tokens. However, you requested 9000 tokens", 8192],
  ["Gemini", 400, "The input token count (1196265) exceeds the maximum number of tokens allowed (1048575).", 1_048_575],
  ["xAI", 400, "This model's maximum prompt length is 131072 but the request contains 537812 tokens.", 131_072],
  ["Bedrock", 400, "Input is too long for requested model.", undefined],
  ["Groq", 400, "Please reduce the length of the messages or completion.", undefined],
  ["llama.cpp", 400, "request (9000 tokens) exceeds the available context size (8192 tokens), try increasing it", 8192],
  ["llama.cpp", 500, "Context size has been exceeded.", undefined],
  [
    "LM Studio",
    400,
    "The number of tokens to keep from the initial prompt is greater than the context length",
    undefined,
  ],
  [
    "LM Studio",
    400,
    "However, the model is loaded with context length of only 4096 tokens, which is not enough.",
    4096,
  ],
])("an overflow as %s words it: HTTP %i, %s", async (server, status, message, windowTokens) => {
  const body = { error: server === "LM Studio" ? message : { message } };
  expect(await outcome("chat:local", { status, body })).toEqual({
    type: "overflow",
    reason: expect.any(String),
    windowTokens,
  });
});

test("a turn that pauses for ever is given up", async () => {
  const { call } = await converse(MODELS[0], () => ({ text: "Wait.", stop: "pause_turn" }));
  expect(await call()).toMatchObject({ type: "retry", reason: expect.stringContaining("paused") });
});

test("an option that the provider lacks is reported, not dropped", async () => {
  const { call } = await converse(MODELS[0], [], { seed: 1 });
  expect(await call()).toMatchObject({ type: "fatal", reason: expect.stringMatching(/seed.*modelOptions/) });
});
