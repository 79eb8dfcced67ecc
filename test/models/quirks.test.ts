import { once } from "node:events";
import { mkdtempSync, rmSync } from "node:fs";
import { createServer, request } from "node:http";
import { tmpdir } from "node:os";
import { join } from "node:path";
import { modelAccess, modelHeaders, modelKeys, modelVariables } from "../../core/model/access.ts";
import { toolCalls } from "../../core/model/message.ts";
import { requireStorable } from "../../core/model/model.ts";
import { requirePackage } from "../../store/model-packages.ts";
import { cerebras, deepSeek, mistral, openRouter } from "../support/model-server/chat-services.ts";
import { CLOUD_MODELS, converse, MODELS } from "../support/model-server/conversation.ts";
import { API_KEY } from "../support/model-server/index.ts";

const LS = { tool: "bash", args: { command: "ls" } };
const THINKS = { reasoning: "plum", calls: [LS] };
const DONE = { text: "Done." };
const [AZURE, BEDROCK, GEMINI, VERTEX] = CLOUD_MODELS;

const folder = mkdtempSync(join(tmpdir(), "drover-quirks-"));
afterAll(() => rmSync(folder, { recursive: true }));

describe("reasoning goes back as it came", () => {
  async function sentBack(routes, reply) {
    const { turn, server } = await converse("chat:any", [reply, DONE], {}, routes);
    await turn();
    await turn();
    expect(server.rejections).toEqual([]);
    const { role, tool_calls, ...fields } = server.requests[1].body.messages[2];
    return fields;
  }

  test.each(["plum", ""])("to DeepSeek, also when it is %j", async (reasoning) => {
    expect(await sentBack(deepSeek, { ...THINKS, reasoning })).toEqual({ content: null, reasoning_content: reasoning });
  });

  test("to Cerebras, under its own name", async () => {
    expect(await sentBack(cerebras, THINKS)).toEqual({ content: null, reasoning: "plum" });
  });

  test("to OpenRouter, with each block whole", async () => {
    expect((await sentBack(openRouter, THINKS)).reasoning_details).toEqual([
      { type: "reasoning.text", index: 0, text: "plum", signature: expect.stringMatching(/./) },
      { type: "reasoning.encrypted", index: 1, data: "sealed" },
    ]);
  });

  test("to Mistral, as a block of the content", async () => {
    const content = [{ type: "thinking", thinking: [{ type: "text", text: "plum" }] }];
    expect(await sentBack(mistral, THINKS)).toEqual({ content });
  });

  test("and a turn that was stored without its form is sent as it always was", async () => {
    const { turn, say, messages, server } = await converse("chat:any", [DONE]);
    const parts = [
      { type: "reasoning", text: "plum" },
      { type: "text", text: "Hm." },
    ];
    messages.push({ role: "assistant", model: "chat:any", parts });
    say("Go on.");
    await turn();
    expect(server.requests[0].raw).toContain('{"role":"assistant","content":"Hm.","reasoning_content":"plum"}');
  });
});

describe("a refusal is met once, and the run goes on", () => {
  test("DeepSeek's, of another model's turn with no reasoning_content", async () => {
    const { turn, server } = await converse("chat:any", () => THINKS, {}, deepSeek);
    await turn({ model: "openai:gpt-test" });
    await turn();
    await turn();
    expect(server.rejections).toEqual([expect.stringContaining("must be passed back")]);
  });

  test.each([
    ["chat:any", mistral],
    ["bedrock:meta.llama-test", {}],
  ])("that of %s, of a user's message after a result", async (model, routes) => {
    const { turn, say, server } = await converse(model, () => ({ calls: [LS] }), {}, routes);
    for (const text of ["One.", "Two.", "Three."]) await turn().then(() => say(text));
    expect(server.rejections).toHaveLength(1);
    expect(server.requests[2].blocks.join()).toContain(server.requests[1].blocks.join());
  });

  test.each([...MODELS.slice(0, 2), ...CLOUD_MODELS])(
    "that of %s, of reasoning that it cannot verify",
    async (model) => {
      const { turn, messages, server } = await converse(model, () => THINKS);
      await turn();
      const spoiled = JSON.stringify(messages[2]).replace(/(signature|EncryptedContent)":"/gi, "$&x");
      messages[2] = JSON.parse(spoiled);
      await turn();
      await turn();
      expect(server.rejections).toEqual([expect.stringMatching(/signature|could not be verified/)]);
    },
  );

  test("Azure's, of encrypted reasoning from a model that has none", async () => {
    const refusal = {
      status: 400,
      body: { error: { message: "Encrypted content is not supported with this model." } },
    };
    const { turn, server } = await converse(AZURE, ({ body }) => (body.include ? refusal : { calls: [LS] }));
    await turn();
    await turn();
    expect(server.requests.map(({ body }) => body.include?.length)).toEqual([1, undefined, undefined]);
  });

  test("but one that nothing cures is reported", async () => {
    const refusal = { status: 400, body: { error: { message: "thinking: unknown field" } } };
    const { turn, call, server } = await converse(MODELS[0], ({ turn }) => (turn === 0 ? THINKS : refusal));
    await turn();
    expect([(await call()).type, server.requests.length]).toEqual(["fatal", 3]);
  });
});

describe.each(CLOUD_MODELS)("%s", (model) => {
  test("takes turns with parallel calls, each prompt starting with the last, which is read from the cache", async () => {
    const { turn, messages, server } = await converse(model, () => ({ ...THINKS, text: "So.", calls: [LS, LS] }));
    const first = await turn();
    messages.at(-1).text = "a\0b\udc00";
    const second = await turn();
    await turn();

    expect(server.rejections).toEqual([]);
    expect(toolCalls(first.message).map((call) => call.arguments)).toEqual(Array(2).fill('{"command":"ls"}'));
    expect(second.usage.cacheReadTokens).toBe(first.usage.inputTokens);
    expect(server.requests[1].raw).toMatch(/plum|"pl".*"um"/);
    expect(server.requests[1].messages.at(-1).text).toBe("a␀b\ufffd");
    expect(server.requests[2].blocks.join()).toContain(server.requests[1].blocks.join());
  });

  test("takes over from another provider, and hands back", async () => {
    const { turn, server } = await converse(model, () => THINKS);
    for (const each of [MODELS[0], model, MODELS[1]]) await turn({ model: each });
    expect(server.rejections).toEqual([]);
  });

  test.each([{ fault: "cut" }, { error: { type: "UNAVAILABLE", message: "Overloaded" } }])(
    "retries after %j",
    async (end) => {
      const { call } = await converse(model, [{ calls: [LS], ...end }]);
      expect((await call()).type).toBe("retry");
    },
  );

  test("pauses for a wrong key, and names its variable", async () => {
    const { call, env } = await converse(model, []);
    const wrong = Object.fromEntries(
      Object.entries(env).map(([name, value]) => [name, value.replace(API_KEY, "wrong")]),
    );
    const result = await call({ access: modelAccess(model, {}, wrong) });
    expect(result).toMatchObject({ type: "pause", reason: expect.stringMatching(/Set \w+_KEY to a valid/) });
  });

  test("is refused without its package, with the command that installs it", () => {
    const provider = model.split(":")[0];
    requirePackage(provider);
    expect(() => requirePackage(provider, join(folder, "module.js"))).toThrow(/`npm install @ai-sdk\/[\w-]+@\d`/);
  });
});

test("Gemini gets its options in generationConfig, and each schema as JSON Schema", async () => {
  const generationConfig = { thinkingConfig: { thinkingLevel: "LOW" } };
  const { turn, messages, server } = await converse(GEMINI, [DONE], {
    temperature: 0,
    maxOutputTokens: 9,
    generationConfig,
  });
  const parameters = { type: "object", properties: { size: { enum: [1, "all"] }, free: { type: "object" } } };
  messages[0].tools = [{ name: "odd", description: "Odd.", parameters }];
  await turn();
  const { body } = server.requests[0];
  expect(body.generationConfig).toEqual({ temperature: 0, maxOutputTokens: 9, ...generationConfig });
  expect(body.tools[0].functionDeclarations[0].parametersJsonSchema).toEqual(parameters);
});

test.each([
  [GEMINI, "MALFORMED_FUNCTION_CALL"],
  [GEMINI, "OTHER"],
  [BEDROCK, "malformed_tool_use"],
  ["chat:any", "insufficient_system_resource"],
])("a turn that %s stops with %s is no claim to be done", async (model, stop) => {
  const { call } = await converse(model, [{ stop }]);
  expect(await call()).toMatchObject({ type: "retry", reason: expect.stringContaining(stop) });
});

test("Gemini's wait is read from the body", async () => {
  const error = {
    code: 429,
    message: "Check your plan and billing details.",
    status: "",
    details: [{ retryDelay: "33s" }],
  };
  const { call } = await converse(GEMINI, [{ status: 429, body: { error } }]);
  expect(await call()).toMatchObject({ type: "retry", afterMs: 33_000 });
});

test("Bedrock's signature covers the user's fields, and an API key takes its place", async () => {
  const options = { temperature: 1, additionalModelRequestFields: { thinking: { type: "adaptive" } } };
  const { turn, env, server } = await converse(BEDROCK, () => DONE, options);
  await turn({ access: modelAccess(BEDROCK, {}, { ...env, AWS_SESSION_TOKEN: "session" }) });
  expect(server.requests[0].headers["x-amz-security-token"]).toBe("session");
  expect(server.requests[0].body).toMatchObject({
    inferenceConfig: { temperature: 1, maxTokens: 32_000 },
    additionalModelRequestFields: options.additionalModelRequestFields,
  });
  await turn({ access: modelAccess(BEDROCK, {}, { ...env, AWS_BEARER_TOKEN_BEDROCK: API_KEY }) });
  expect(server.requests[1].headers.authorization).toBe(`Bearer ${API_KEY}`);
});

describe.each([VERTEX, "vertex:claude-test@20260101"])("%s with a credentials file", (model) => {
  test("logs in with it", async () => {
    const { turn, env, server } = await converse(model, () => THINKS);
    Object.assign(env, server.vertexLogin(folder));
    await turn();
    await turn();
    expect(server.requests[1].raw).toContain("plum");
  });

  test("pauses once the login has expired, or the file is gone", async () => {
    const expired = { status: 400, body: { error: "invalid_grant", error_description: "reauth" } };
    const { call, env, server } = await converse(model, [], {}, { "/token": expired });
    Object.assign(env, server.vertexLogin(folder));
    const paused = { type: "pause", reason: expect.stringContaining("GOOGLE_APPLICATION_CREDENTIALS") };
    expect(await call()).toMatchObject(paused);
    rmSync(env.GOOGLE_APPLICATION_CREDENTIALS);
    expect(await call()).toMatchObject(paused);
  });
});

test.each([
  [AZURE, { AZURE_OPENAI_API_KEY: "k" }, "AZURE_OPENAI_ENDPOINT"],
  [BEDROCK, { AWS_PROFILE: "work", AWS_REGION: "eu-west-1" }, "aws configure export-credentials"],
  [BEDROCK, { AWS_BEARER_TOKEN_BEDROCK: "k" }, "Set AWS_REGION"],
  [BEDROCK, { AWS_BEARER_TOKEN_BEDROCK: "k", AWS_REGION: "example.org/" }, "not the name of a region"],
  [GEMINI, {}, "Set GEMINI_API_KEY"],
  ["vertex:claude-test", { GOOGLE_VERTEX_API_KEY: "k" }, "Set GOOGLE_APPLICATION_CREDENTIALS"],
  [VERTEX, { GOOGLE_APPLICATION_CREDENTIALS: "/key.json" }, "Set GOOGLE_CLOUD_PROJECT"],
])("%s with %j is refused before any request", (model, env, cure) => {
  expect(() => modelAccess(model, {}, env)).toThrow(cure);
});

test("a task's code brings a cloud account's credentials only if its own model needs them", () => {
  expect(modelVariables("anthropic", { withOthers: true }).join()).not.toMatch(/AWS_|CREDENTIALS/);
  expect(modelVariables("bedrock", { withOthers: true })).toEqual(
    expect.arrayContaining(["AWS_SESSION_TOKEN", "GEMINI_API_KEY"]),
  );
});

test.each([...MODELS, ...CLOUD_MODELS])(
  "%s is sent the extra headers, whose secrets no message quotes",
  async (model) => {
    const options = { headers: { "X-Team": "blue", "X-Gateway-Key": "Key ${GATEWAY}" } };
    const echo = { status: 400, body: { error: { message: "quince is bad" } } };
    const { call, env, server } = await converse(model, [echo], options);
    const access = { ...modelAccess(model, options, env), ...modelHeaders(options, { GATEWAY: "quince" }) };
    expect((await call({ access })).reason).not.toContain("quince");
    expect(server.requests[0].headers).toMatchObject({ "x-team": "blue", "x-gateway-key": "Key quince" });
    expect(server.requests[0].raw).not.toContain("blue");
  },
);

test("a provider's variables come from one shell, and a region alone displaces no key", () => {
  const kept = {
    AWS_BEARER_TOKEN_BEDROCK: "a",
    AWS_REGION: "eu-west-1",
    OPENAI_API_KEY: "b",
    OPENAI_BASE_URL: "http://b",
  };
  const keys = modelKeys({ AWS_REGION: "us-east-1", OPENAI_API_KEY: "c" }, kept);
  expect(keys).toEqual({ AWS_BEARER_TOKEN_BEDROCK: "a", AWS_REGION: "eu-west-1", OPENAI_API_KEY: "c" });
});

test("a key in a header must be a variable, and one that is set", () => {
  expect(() => requireStorable({ headers: { Authorization: "Bearer sk-1" } })).toThrow("would be stored with the task");
  expect(() => modelHeaders({ headers: { Authorization: "${GATEWAY}" } }, {})).toThrow("needs the variable GATEWAY");
});

test("a request goes through the proxy with its password, unless it is for this machine", async () => {
  const { turn, call, env, server } = await converse("chat:any", () => DONE);
  const { port } = new URL(env.OPENAI_BASE_URL);
  const seen = [];
  const proxy = createServer((incoming, response) => {
    const { method, url, headers } = incoming;
    seen.push([url, headers["proxy-authorization"]]);
    const target = { host: "127.0.0.1", port, method, path: new URL(url).pathname, headers };
    incoming.pipe(request(target, (answer) => answer.pipe(response.writeHead(answer.statusCode, answer.headers))));
  }).on("connect", ({ url }, socket) => {
    seen.push([url]);
    socket.end("HTTP/1.1 403 Forbidden\r\n\r\n");
  });
  await once(proxy.listen(0, "127.0.0.1"), "listening");
  const address = `http://me:p%40ss@127.0.0.1:${proxy.address().port}`;
  const through = (baseUrl) => ({ access: { baseUrl, proxy: { HTTP_PROXY: address, https_proxy: address } } });
  try {
    await turn(through("http://models.invalid/v1"));
    await turn(through(env.OPENAI_BASE_URL));
    expect((await call(through("https://models.invalid/v1"))).reason).toMatch(/403.*proxy variables/);
  } finally {
    proxy.close().closeAllConnections();
  }
  expect(seen).toEqual([
    ["http://models.invalid/v1/chat/completions", `Basic ${btoa("me:p@ss")}`],
    ["models.invalid:443"],
  ]);
  expect(server.requests).toHaveLength(2);
});
