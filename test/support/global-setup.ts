import { mkdtempSync } from "node:fs";
import { tmpdir } from "node:os";
import { join } from "node:path";

/** Tests share one scratch folder and the stack in it, and never see the developer's own servers or keys. */
export default function setup() {
  const keys: NodeJS.ProcessEnv = {};
  for (const name of Object.keys(process.env)) {
    const isOfProvider = /^(ANTHROPIC|OPENAI|AWS|AZURE_OPENAI|GEMINI|GOOGLE)_/.test(name);
    if (isOfProvider) keys[name] = process.env[name];
    if (isOfProvider || /^(DROVER_(?!TEST_)|TEMPORAL_)/.test(name)) delete process.env[name];
  }
  // Only the test of real providers asks for them.
  if (process.env.DROVER_TEST_REAL_KEYS) process.env.DROVER_TEST_REAL_KEYS = JSON.stringify(keys);
  process.env.METADATA_SERVER_DETECTION = "none";
  process.env.AWS_EC2_METADATA_DISABLED = "true";
  process.env.DROVER_TEST_ROOT = mkdtempSync(join(tmpdir(), "drover-test-"));
}
