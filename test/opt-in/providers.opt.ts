import { DEFAULT_MODELS } from "../../core/model/model.ts";
import { useDrover } from "../support/drover.ts";

// A short task on each real provider whose key is set. `DROVER_TEST_MODELS` names other models, with commas between.

const keys = JSON.parse(process.env.DROVER_TEST_REAL_KEYS ?? "{}");
const USUAL = [
  [DEFAULT_MODELS.ANTHROPIC_API_KEY, keys.ANTHROPIC_API_KEY],
  [DEFAULT_MODELS.OPENAI_API_KEY, keys.OPENAI_API_KEY],
  ["azure:gpt-5.6", keys.AZURE_OPENAI_API_KEY],
  ["bedrock:global.anthropic.claude-sonnet-5-5", keys.AWS_BEARER_TOKEN_BEDROCK || keys.AWS_SECRET_ACCESS_KEY],
  ["gemini:gemini-3.5-flash", keys.GEMINI_API_KEY],
  ["vertex:gemini-3.5-flash", keys.GOOGLE_VERTEX_API_KEY || keys.GOOGLE_APPLICATION_CREDENTIALS],
];
const models = process.env.DROVER_TEST_MODELS?.split(",") ?? USUAL.flatMap(([model, key]) => (key ? model : []));
if (models.length === 0) {
  throw new Error(
    "No provider's key is set. Set one of those in docs/models.md, such as ANTHROPIC_API_KEY, or name a Chat " +
      "Completions server's model with DROVER_TEST_MODELS=chat:NAME and OPENAI_BASE_URL.",
  );
}

const { play } = useDrover(keys);

test.concurrent.each(models)("%s mends one line, and is verified", async (model) => {
  const { info, steps } = await play({
    model,
    turns: [],
    files: { "add.js": "exports.add = (a, b) => a - b;\n" },
    prompt: "`add` in add.js subtracts. Make it add. Write no tests.",
    checks: [`node -e 'process.exit(require("./add.js").add(2, 3) === 5 ? 0 : 1)'`],
    limits: { steps: 30, tokens: 200_000, duration: "100s" },
  });
  const { turns, inputTokens, cacheReadTokens, outputTokens } = info.usage;
  process.stderr.write(
    `${model}: ${turns} turns, ${inputTokens} tokens in (${cacheReadTokens} cached), ${outputTokens} out\n`,
  );

  expect(`${info.status}: ${info.summary}`).toMatch(/^verified/);
  expect(outputTokens).toBeGreaterThan(0);
  // The run would go on after such a refusal, but it means that reasoning did not go back as it came.
  expect(steps.filter(({ outcome }) => outcome.message?.refused?.reasoning)).toEqual([]);
});
