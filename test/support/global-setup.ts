import { mkdtempSync } from "node:fs";
import { tmpdir } from "node:os";
import { join } from "node:path";

/** Tests share one scratch folder and the stack in it, and never see the developer's own servers or keys. */
export default function setup() {
  for (const name of Object.keys(process.env)) {
    if (/^(DROVER_(?!TEST_)|TEMPORAL_|ANTHROPIC_|OPENAI_|AWS_)/.test(name)) delete process.env[name];
  }
  process.env.AWS_EC2_METADATA_DISABLED = "true";
  process.env.DROVER_TEST_ROOT = mkdtempSync(join(tmpdir(), "drover-test-"));
}
