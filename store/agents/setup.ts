import { readFile } from "node:fs/promises";
import { homedir } from "node:os";
import { join } from "node:path";
import { z } from "zod";
import { errorCode, UsageError } from "../../core/errors.ts";
import { JsonObject } from "../../core/json.ts";
import type { CliAgent } from "../../core/model/agent.ts";
import type { Variables } from "../settings/credentials.ts";

/** All of the user's environment and settings that an agent's program gets: how to reach its model, and which. */
export interface AgentSetup {
  env: Record<string, string>;
  settings: JsonObject;
}

/** What any program needs to find its files, its keyring and the network. */
const BASICS =
  /^(PATH|HOME|USER|LOGNAME|TMPDIR|LANG|TZ|XDG_\w+|DBUS_SESSION_BUS_ADDRESS|NODE_EXTRA_CA_CERTS|SSL_CERT_(FILE|DIR)|(HTTPS?|ALL|NO)_PROXY|(https?|all|no)_proxy)$/;
const CLAUDE_VARIABLES =
  /^(ANTHROPIC_\w+|CLAUDE_CONFIG_DIR|CLAUDE_CODE_(OAUTH_TOKEN|(USE|SKIP)_(BEDROCK|VERTEX|FOUNDRY)\w*|CLIENT_\w+|MAX_RETRIES))$/;
const CLOUD_VARIABLES = /^(AWS_\w+|GOOGLE_\w+|GCLOUD_PROJECT|CLOUD_ML_REGION|VERTEX_REGION_\w+|AZURE_\w+)$/;
const CODEX_VARIABLES = /^(CODEX_(HOME|API_KEY|CA_CERTIFICATE)|OPENAI_(API_KEY|BASE_URL|ORGANIZATION|PROJECT))$/;
/** A user may give a key any name, so it is the harmless ones that are listed. */
const OPEN_VARIABLES = /_(MODEL|REGION\w*|PROJECT(_ID)?|BASE_URL|HOME|DIR|RETRIES)$|^CLAUDE_CODE_(USE|SKIP)_/;

const Texts = z.record(z.string(), z.coerce.string());
const text = z.string().optional();

const ClaudeSettings = z.object({
  env: Texts.optional(),
  model: text,
  effortLevel: text,
  apiKeyHelper: text,
  awsAuthRefresh: text,
  awsCredentialExport: text,
});

const CodexProvider = z.looseObject({
  env_key: text,
  env_http_headers: Texts.optional(),
  http_headers: Texts.optional(),
  experimental_bearer_token: text,
});

const CodexSettings = z.object({
  model: text,
  model_reasoning_effort: text,
  model_provider: text,
  model_providers: z.record(z.string(), CodexProvider).optional(),
  openai_base_url: text,
  chatgpt_base_url: text,
  cli_auth_credentials_store: text,
});

/** Given its own `env`, it gives the same again, so the client saves that and the worker starts from it. */
export function agentSetup(name: CliAgent, variables: Variables): Promise<AgentSetup> {
  return name === "claude" ? claudeSetup(variables) : codexSetup(variables);
}

/** Those of a program's variables that may hold its login. */
export function loginIn(env: AgentSetup["env"]): AgentSetup["env"] {
  const isOpen = (name: string) =>
    BASICS.test(name) ? !/^(https?|all)_proxy$/i.test(name) : OPEN_VARIABLES.test(name);
  return Object.fromEntries(Object.entries(env).filter(([name]) => !isOpen(name)));
}

export function codexHome(variables: Variables): string {
  return variables.CODEX_HOME || join(variables.HOME ?? homedir(), ".codex");
}

async function claudeSetup(variables: Variables): Promise<AgentSetup> {
  const folder = variables.CLAUDE_CONFIG_DIR || join(variables.HOME ?? homedir(), ".claude");
  const { env, ...settings } = await readSettings(join(folder, "settings.json"), ClaudeSettings, JSON.parse);
  const all = { ...variables, ...env };
  const usesCloud = Object.keys(all).some((name) => name.startsWith("CLAUDE_CODE_USE_"));
  const isNeeded = (name: string) => CLAUDE_VARIABLES.test(name) || (usesCloud && CLOUD_VARIABLES.test(name));
  return { env: picked(all, isNeeded), settings: JsonObject.parse(settings) };
}

async function codexSetup(variables: Variables): Promise<AgentSetup> {
  const { parse } = await import("smol-toml");
  const file = join(codexHome(variables), "config.toml");
  const { model_providers: providers, ...own } = await readSettings(file, CodexSettings, parse);
  const settings = { ...(variables.OPENAI_BASE_URL && { openai_base_url: variables.OPENAI_BASE_URL }), ...own };
  const { model_provider: id = "" } = own;
  const provider = providers?.[id];
  const named = [provider?.env_key, ...Object.values(provider?.env_http_headers ?? {})];
  const env = picked(variables, (name) => CODEX_VARIABLES.test(name) || named.includes(name));
  if (provider === undefined) return { env, settings: JsonObject.parse(settings) };

  // Settings travel on a command line, which other users can read, so their secrets become variables.
  const { experimental_bearer_token: token, http_headers: headers = {}, ...open } = provider;
  if (token !== undefined) env[(open.env_key ??= "DROVER_PROVIDER_TOKEN")] ??= token;
  for (const [index, [header, value]] of Object.entries(headers).entries()) {
    env[`DROVER_PROVIDER_KEY_${index}`] = value;
    open.env_http_headers = { ...open.env_http_headers, [header]: `DROVER_PROVIDER_KEY_${index}` };
  }
  return { env, settings: JsonObject.parse({ ...settings, model_providers: { [id]: open } }) };
}

function picked(variables: Variables, isNeeded: (name: string) => boolean): Record<string, string> {
  return Object.fromEntries(
    Object.entries(variables).flatMap(([name, value]) =>
      value && (BASICS.test(name) || isNeeded(name)) ? [[name, value]] : [],
    ),
  );
}

async function readSettings<Settings>(file: string, schema: z.ZodType<Settings>, parse: (text: string) => unknown) {
  try {
    return schema.parse(parse(await readFile(file, "utf8")));
  } catch (cause) {
    if (errorCode(cause) === "ENOENT") return schema.parse({});
    // A parser's message quotes the file, which may hold a key.
    throw new UsageError(`${file} cannot be read as settings. Start the agent by itself to see what is wrong.`, {
      cause,
    });
  }
}
