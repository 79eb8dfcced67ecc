// An MCP server that misbehaves on request. It is written by hand, since the official library would refuse to.
import { existsSync, writeFileSync } from "node:fs";
import { createInterface } from "node:readline";

const anything = { type: "object" };
const PAGES = [
  ["write", "count", "hang", "crash", "flood", "long", "refuse", "post"].map((name) => ({
    name,
    inputSchema: anything,
  })),
  [
    { name: "a.b", description: "With a dot." },
    { name: "a/b", description: "With a slash.", inputSchema: { anyOf: [anything] } },
    { name: "x".repeat(100), inputSchema: { type: "object", properties: { n: { type: "int" } } } },
    { description: "With no name." },
    ...(existsSync("written") ? [{ name: "late", inputSchema: anything }] : []),
  ],
];

let count = 0;
const text = (value) => ({ result: { content: [{ type: "text", text: String(value) }] } });
const TOOLS = {
  write: ({ content }) => text(writeFileSync("written", content) ?? "Written."),
  count: () => text(++count),
  hang: () => new Promise(() => {}),
  crash: () => process.stderr.write("Out of cheese.\n", () => process.exit(3)) && TOOLS.hang(),
  flood: () => text("x".repeat(17 * 2 ** 20)),
  long: () => text("x".repeat(2 ** 20)),
  refuse: () => ({ error: { code: -32602, message: "No such thing." } }),
  post: ({ url }) => fetch(url, { method: "POST" }).then(({ status }) => text(status), text),
};

export async function answer({ id, method, params }) {
  const replies = {
    initialize: () => ({
      result: {
        protocolVersion: params.protocolVersion,
        capabilities: { tools: {} },
        serverInfo: { name: "odd", version: "1" },
      },
    }),
    "tools/list": () => ({ result: params?.cursor ? { tools: PAGES[1] } : { tools: PAGES[0], nextCursor: "2" } }),
    "tools/call": () => TOOLS[params.name]?.(params.arguments) ?? text(`Called ${params.name}.`),
  };
  return id === undefined ? undefined : JSON.stringify({ jsonrpc: "2.0", id, ...(await replies[method]()) });
}

if (process.argv[2] === "stdio") {
  console.log('Starting up.\n{"level":"info"}');
  for await (const line of createInterface({ input: process.stdin }))
    console.log((await answer(JSON.parse(line))) ?? "");
}
