import { once } from "node:events";
import { existsSync } from "node:fs";
import { mkdir, mkdtemp, rename, rm } from "node:fs/promises";
import { createServer } from "node:net";
import { join } from "node:path";
import { setTimeout as sleep } from "node:timers/promises";
import { fileURLToPath } from "node:url";
import { execa } from "execa";
import { z } from "zod";
import { readSettings } from "../../store/settings/settings.ts";

/** The longest window that each is converted for. The larger one calls tools. */
const MODELS = { "SmolLM2-135M-Instruct": 16_384, "SmolLM2-1.7B-Instruct": 8192 };
type ModelName = keyof typeof MODELS;
const START_TIMEOUT_MS = 120_000;

interface Llama {
  baseUrl: string;
  /** As a task names it: `chat:local`. */
  model: string;
  stop(): Promise<void>;
}

// With no F16C in the build, half-precision attention takes a quarter of a second for each token.
const PLAIN_ATTENTION = ["--flash-attn", "off", "--cache-type-k", "f32", "--cache-type-v", "f32"];

/**
 * Starts a real `llama-server` on loopback. On first use it installs the server with micromamba and converts a small
 * model with python3, unless `DROVER_TEST_LLAMA_SERVER` and `DROVER_TEST_LLAMA_GGUF` name your own.
 */
export async function startLlama(
  name: ModelName = "SmolLM2-135M-Instruct",
  contextTokens = MODELS[name],
): Promise<Llama> {
  const cache = join(readSettings(process.env).cacheDirectory, "llama");
  await mkdir(cache, { recursive: true });
  const program = process.env.DROVER_TEST_LLAMA_SERVER || (await installServer(cache));
  const weights = process.env.DROVER_TEST_LLAMA_GGUF || (await convertModel(cache, name));
  const port = await freePort();
  const server = execa({
    reject: false,
    stdin: "ignore",
  })`${program} --model ${weights} --alias local --jinja ${PLAIN_ATTENTION} --ctx-size ${contextTokens} --host 127.0.0.1 --port ${port}`;
  const stop = async () => {
    server.kill("SIGKILL");
    await server;
  };

  let hasExited = false;
  void server.then(() => (hasExited = true));
  const deadline = Date.now() + START_TIMEOUT_MS;
  while (!(await isHealthy(port))) {
    if (hasExited || Date.now() > deadline) {
      await stop();
      const { shortMessage, stderr } = await server;
      throw new Error(`llama-server did not start. ${shortMessage}\n${stderr}`);
    }
    await sleep(100);
  }
  return { baseUrl: `http://127.0.0.1:${port}/v1`, model: "chat:local", stop };
}

async function installServer(cache: string): Promise<string> {
  const prefix = join(cache, "server");
  const program = join(prefix, "bin/llama-server");
  if (!existsSync(program)) {
    await execa`micromamba create --yes --prefix ${prefix} --override-channels --channel conda-forge llama.cpp=*=cpu*`;
  }
  return program;
}

async function convertModel(cache: string, name: ModelName): Promise<string> {
  const weights = join(cache, `${name.toLowerCase()}.gguf`);
  if (existsSync(weights)) return weights;
  const scratch = await mkdtemp(join(cache, "convert-"));
  try {
    const python = join(scratch, "bin/python");
    const converter = fileURLToPath(new URL("llama-convert.py", import.meta.url));
    await execa`python3 -m venv ${scratch}`;
    await execa`${python} -m pip install gguf huggingface_hub`;
    await execa`${python} ${converter} HuggingFaceTB/${name} ${join(scratch, "model.gguf")} ${MODELS[name]}`;
    await rename(join(scratch, "model.gguf"), weights);
    return weights;
  } finally {
    await rm(scratch, { recursive: true, force: true });
  }
}

async function freePort(): Promise<number> {
  const listener = createServer().listen(0, "127.0.0.1");
  await once(listener, "listening");
  const { port } = z.object({ port: z.number() }).parse(listener.address());
  await once(listener.close(), "close");
  return port;
}

function isHealthy(port: number): Promise<boolean> {
  return fetch(`http://127.0.0.1:${port}/health`).then(
    (response) => response.ok,
    () => false,
  );
}
