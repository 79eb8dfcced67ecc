import { once } from "node:events";
import { createServer } from "node:http";
import type { AddressInfo } from "node:net";
import { text } from "node:stream/consumers";
import { NOTES_REQUEST } from "../core/run/compaction.ts";
import type { Call } from "./bench.ts";

const CHARACTERS_PER_TOKEN = 4;

/**
 * A Chat Completions server that answers at once, with one call a turn. Unlike a `script:` model it reports usage, so
 * the run compacts its conversation as a real one does.
 */
export async function serveModel(callAt: (turn: number) => Call): Promise<Disposable & { baseUrl: string }> {
  let turns = 0;
  const answer = (request: string) => {
    const isSummary = request.includes(NOTES_REQUEST.slice(0, 40));
    const { tool, args = {} } = callAt(isSummary ? turns : turns++);
    const call = { index: 0, id: `call-${turns}`, function: { name: tool, arguments: JSON.stringify(args) } };
    const choice = isSummary
      ? { delta: { content: "I am writing files." }, finish_reason: "stop" }
      : { delta: { tool_calls: [call] }, finish_reason: "tool_calls" };
    const usage = { prompt_tokens: Math.ceil(request.length / CHARACTERS_PER_TOKEN), completion_tokens: 20 };
    return `data: ${JSON.stringify({ choices: [choice], usage })}\n\ndata: [DONE]\n\n`;
  };
  const server = createServer((request, response) => {
    if (request.method !== "POST") return void response.writeHead(404).end();
    void text(request).then((body) => response.setHeader("content-type", "text/event-stream").end(answer(body)));
  });
  await once(server.listen(0, "127.0.0.1"), "listening");
  return {
    baseUrl: `http://127.0.0.1:${(server.address() as AddressInfo).port}/v1`,
    [Symbol.dispose]: () => void server.close(),
  };
}
