import { Client, StreamableHTTPClientTransport } from "@modelcontextprotocol/client";
import { InMemoryTransport } from "@modelcontextprotocol/server";
import { serveTools } from "../../activities/agents/tool-server.ts";
import { catalogue } from "../../activities/effects/tools.ts";
import { toolListOf } from "../../activities/mcp/listing.ts";
import { agentServer } from "../../client/mcp/agent-server.ts";
import { withPatternsAsText } from "../../core/model/portable-schema.ts";
import { toolsFor } from "../../store/tool-catalogue.ts";
import { converse } from "../support/model-server/conversation.ts";
import { API_KEY } from "../support/model-server/index.ts";
import { patternsIn } from "../support/model-server/rules.ts";

const word = { type: "string", pattern: String.raw`^\p{L}+$` };
const ODD = {
  type: "object",
  properties: {
    pattern: word,
    default: { type: "array", items: { anyOf: [{ $ref: "#/$defs/enum" }, word] } },
    labels: { type: "object", patternProperties: { [word.pattern]: word }, additionalProperties: false },
    year: { type: "string", pattern: String.raw`^(?<year>\d{4})$` },
  },
  propertyNames: word,
  $defs: { enum: word },
};
const TOOLS = [
  ...toolsFor({ output: ODD, state: { scope: "any" } }, catalogue()),
  ...toolListOf("odd", [{ name: "search", inputSchema: ODD }], { taken: new Set() }).tools,
  { name: "custom", description: "A task's own tool.", parameters: ODD },
];

test("a pattern becomes text, and a property or a value of that name stays", () => {
  const schema = {
    properties: { pattern: { ...word, description: "A word." }, filter: { default: { pattern: "*" } } },
    patternProperties: { "^x-": { type: "number" } },
    additionalProperties: false,
  };
  expect(withPatternsAsText(schema)).toEqual({
    properties: {
      pattern: { type: "string", description: String.raw`A word. Must match /^\p{L}+$/.` },
      filter: { default: { pattern: "*" } },
    },
    description: 'A property whose name matches /^x-/ must fit {"type":"number"}.',
  });
});

test.each(["openai:gpt-test", "chat:local"])("%s is sent no pattern, from any schema", async (model) => {
  const { turn, messages, server } = await converse(model, [{ text: "Done." }]);
  messages[0].tools = TOOLS;
  await turn();
  const { tools } = server.requests[0].body;
  expect([tools.length, patternsIn(tools)]).toEqual([TOOLS.length, []]);
});

test.each(["pattern", "labels", "year"])(
  "the loopback server refuses the schema of %s, as OpenAI does",
  async (name) => {
    const { server } = await converse("openai:gpt-test", [{ text: "Done." }]);
    const tools = [{ type: "function", name, parameters: { properties: { [name]: ODD.properties[name] } } }];
    const { status } = await fetch(`${server.env.OPENAI_BASE_URL}/responses`, {
      method: "POST",
      headers: { authorization: `Bearer ${API_KEY}` },
      body: JSON.stringify({ model: "gpt-test", stream: true, input: [], tools }),
    });
    expect([status, server.rejections]).toEqual([400, [expect.stringContaining("is not a 'regex'")]]);
  },
);

test("outside agents and MCP clients, which may pass the tools on to OpenAI, are given no pattern", async () => {
  const forAgents = await serveTools(TOOLS, () => {});
  const [near, far] = InMemoryTransport.createLinkedPair();
  await agentServer({ list: async () => TOOLS }, "1").connect(far);
  const requestInit = { headers: { authorization: `Bearer ${forAgents.token}` } };
  try {
    for (const transport of [near, new StreamableHTTPClientTransport(new URL(forAgents.url), { requestInit })]) {
      const client = new Client({ name: "test", version: "1" });
      await client.connect(transport);
      const { tools } = await client.listTools();
      await client.close();
      expect([tools.length, patternsIn(tools)]).toEqual([TOOLS.length, []]);
    }
  } finally {
    forAgents.close();
  }
});
