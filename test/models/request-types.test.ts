import { mkdtempSync, rmSync, symlinkSync, writeFileSync } from "node:fs";
import { tmpdir } from "node:os";
import { join } from "node:path";
import { fileURLToPath } from "node:url";
import { execa } from "execa";
import { catalogue } from "../../activities/effects/tools.ts";
import { toolsFor } from "../../store/tool-catalogue.ts";
import { CLOUD_MODELS, converse, MODELS } from "../support/model-server/conversation.ts";

// Each request becomes an object literal of the type that the provider's own SDK declares, and the compiler checks it.

const MODULES = fileURLToPath(new URL("../../node_modules", import.meta.url));
const folder = mkdtempSync(join(tmpdir(), "drover-types-"));
afterAll(() => rmSync(folder, { recursive: true }));

const TYPES = `
import type { MessageCreateParamsStreaming as anthropic } from "@anthropic-ai/sdk/resources/messages/messages";
import type { ResponseCreateParamsStreaming, ResponseInputItem } from "openai/resources/responses/responses";
import type { ChatCompletionCreateParamsStreaming as chat } from "openai/resources/chat/completions/completions";
import type { ConverseStreamRequest } from "@aws-sdk/client-bedrock-runtime";
import type { Content, GenerationConfig, Tool } from "@google/genai";
// The AI SDK leaves out the status and the annotations of what the model has said, which OpenAI's types demand.
type Said = { role: "assistant"; id?: string; content: { type: "output_text"; text: string }[] };
type openai = Omit<ResponseCreateParamsStreaming, "input"> & { input: (ResponseInputItem | Said)[] };
type bedrock = Omit<ConverseStreamRequest, "modelId">;
type gemini = { contents: Content[]; systemInstruction: Content; tools: Tool[]; generationConfig: GenerationConfig };
`;

const LS = { tool: "bash", args: { command: "ls" } };
const image = { mediaType: "image/png", hash: "a".repeat(64) };

/** The last request of a conversation that has every kind of message, and the turn of another provider. */
async function lastRequest(model) {
  // OpenAI's Chat Completions has no field for reasoning. The servers that have one publish no types.
  const reasoning = model.startsWith("chat:") ? undefined : "Hm.";
  const options = { maxOutputTokens: 99, ...(model !== MODELS[0] && { temperature: 1 }) };
  const reply = { reasoning, redacted: true, text: "So.", calls: [LS, LS] };
  const { turn, say, messages, server } = await converse(model, () => reply, options);
  const images = new Map([[image.hash, "AAAA"]]);
  messages[0].tools = toolsFor({ output: { type: "string" }, state: { scope: "any" } }, catalogue());
  await turn({ model: model === MODELS[0] ? MODELS[1] : MODELS[0] });
  await turn();
  Object.assign(messages.at(-2), { images: [image], isError: true });
  messages.at(-1).images = [image];
  say("Go on.");
  await turn({ images });
  expect(server.rejections).toEqual([]);
  return server.requests.at(-1);
}

test("every request has the shape that its provider's SDK declares, and a wrong one is found", async () => {
  const requests = [];
  for (const model of [...MODELS, ...CLOUD_MODELS]) requests.push(await lastRequest(model));
  // AWS's SDK takes bytes where the wire has base64.
  const literal = (body) => JSON.stringify(body, null, 1).replaceAll('"bytes": "AAAA"', '"bytes": new Uint8Array()');
  const files = Object.fromEntries(
    requests.flatMap(({ format, body }, index) => {
      const source = `${TYPES}\nexport const request: ${format} = ${literal(body)};`;
      return [
        [`${format}-${index}.ts`, source],
        [`wrong-${index}.ts`, source.replace('"role": "user"', '"role": "user", "mood": 1')],
      ];
    }),
  );
  for (const [name, source] of Object.entries(files)) writeFileSync(join(folder, name), source);
  symlinkSync(MODULES, join(folder, "node_modules"));
  const flags = ["--noEmit", "--strict", "--skipLibCheck", "--module", "preserve", "--pretty", "false"];
  const { stdout } = await execa(join(MODULES, ".bin/tsc"), [...flags, ...Object.keys(files)], {
    cwd: folder,
    reject: false,
  });

  const errors = stdout.split(/\n(?=\S)/);
  expect(errors.filter((error) => !error.startsWith("wrong-"))).toEqual([]);
  expect(errors.map((error) => error.includes("mood"))).toEqual(requests.map(() => true));
});
