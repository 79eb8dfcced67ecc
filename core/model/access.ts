import { UsageError } from "../errors.ts";
import { filledHeaders, headerVariables } from "../headers.ts";
import { BASE_URL_RULE, BaseUrl, type ModelOptions, parseModel, type Provider, type RemoteProvider } from "./model.ts";

type Variables = Record<string, string | undefined>;

/** All that a request is sent with. Nothing else is looked for: no profile, and no metadata server. */
export interface ModelAccess {
  apiKey?: string;
  baseUrl?: string;
  region?: string;
  project?: string;
  accessKeyId?: string;
  secretAccessKey?: string;
  sessionToken?: string;
  credentialsFile?: string;
  /** `modelOptions.headers`, with their variables' values. */
  headers?: Record<string, string>;
  /** Those values. */
  headerSecrets?: string[];
  /** HTTPS_PROXY and its kin. */
  proxy?: Variables;
}

type Setting = Exclude<keyof ModelAccess, "headers" | "headerSecrets" | "proxy">;
type VariableNames = Record<"apiKey" | "baseUrl", string> & Partial<Record<Setting, string>>;

/** The variables that each provider's own SDK reads. */
export const MODEL_VARIABLES: Record<RemoteProvider, VariableNames> = {
  anthropic: { apiKey: "ANTHROPIC_API_KEY", baseUrl: "ANTHROPIC_BASE_URL" },
  openai: { apiKey: "OPENAI_API_KEY", baseUrl: "OPENAI_BASE_URL" },
  chat: { apiKey: "OPENAI_API_KEY", baseUrl: "OPENAI_BASE_URL" },
  azure: { apiKey: "AZURE_OPENAI_API_KEY", baseUrl: "AZURE_OPENAI_ENDPOINT" },
  bedrock: {
    apiKey: "AWS_BEARER_TOKEN_BEDROCK",
    baseUrl: "AWS_ENDPOINT_URL_BEDROCK_RUNTIME",
    region: "AWS_REGION",
    accessKeyId: "AWS_ACCESS_KEY_ID",
    secretAccessKey: "AWS_SECRET_ACCESS_KEY",
    sessionToken: "AWS_SESSION_TOKEN",
  },
  gemini: { apiKey: "GEMINI_API_KEY", baseUrl: "GOOGLE_GEMINI_BASE_URL" },
  vertex: {
    apiKey: "GOOGLE_VERTEX_API_KEY",
    baseUrl: "GOOGLE_VERTEX_BASE_URL",
    region: "GOOGLE_CLOUD_LOCATION",
    project: "GOOGLE_CLOUD_PROJECT",
    credentialsFile: "GOOGLE_APPLICATION_CREDENTIALS",
  },
};

/** `withOthers` adds those of the other providers, but for the two whose credentials open a whole cloud account. */
export function modelVariables(provider: Provider | undefined, { withOthers = false } = {}): string[] {
  return Object.entries(MODEL_VARIABLES).flatMap(([name, variables]) =>
    name === provider || (withOthers && name !== "bedrock" && name !== "vertex") ? Object.values(variables) : [],
  );
}

/**
 * Each provider's variables, from `first` if that has a key or an address for it, and else from `second`. They stay
 * together, so that one shell's key never goes to another's server.
 */
export function modelKeys(first: Variables = {}, second: Variables = {}): Variables {
  const entries = Object.values(MODEL_VARIABLES).flatMap((variables) => {
    const { region: _region, project: _project, ...telling } = variables;
    const source = [first, second].find((env) => Object.values(telling).some((name) => env[name]));
    return source ? Object.values(variables).map((name) => [name, source[name]] as const) : [];
  });
  return Object.fromEntries(entries);
}

/** Undefined if they name no proxy. */
export function proxyIn(env: Variables): Variables | undefined {
  const settings = Object.entries(env).filter(([name, value]) => /^(https?|no)_proxy$/i.test(name) && value);
  return settings.some(([name]) => /^http/i.test(name)) ? Object.fromEntries(settings) : undefined;
}

export function isClaude(name: string): boolean {
  return name.includes("claude");
}

/**
 * Picks the credentials and the base URL as the providers' own SDKs do: values are trimmed, and an empty one is unset.
 * `options.baseUrl` wins over the environment.
 */
export function modelAccess(model: string, options: ModelOptions, env: Variables): ModelAccess {
  const { provider, name } = parseModel(model);
  if (provider === "script" || provider === "agent") return {};
  const variables = MODEL_VARIABLES[provider];
  const access: ModelAccess = {};
  for (const [setting, variable] of Object.entries(variables) as [Setting, string][]) {
    const value = env[variable]?.trim() || undefined;
    if (value !== undefined && setting !== "baseUrl") requireForm(variable, value, FORMS[setting] ?? HEADER_VALUE);
    access[setting] = value;
  }
  access.baseUrl = options.baseUrl ?? access.baseUrl;
  if (provider === "vertex" && isClaude(name)) access.apiKey = undefined;

  const missing = missingFrom(access, provider, name);
  if (missing !== undefined) throw new UsageError(`${model} needs ${missing}.`);
  if (access.baseUrl !== undefined && !BaseUrl.safeParse(access.baseUrl).success) {
    const source = options.baseUrl === undefined ? variables.baseUrl : "modelOptions.baseUrl";
    throw new UsageError(`${source} ${BASE_URL_RULE}`);
  }
  return access;
}

export function modelHeaders({ headers = {} }: ModelOptions, values: Variables): ModelAccess {
  const headerSecrets = headerVariables(headers).map((variable) => {
    const value = values[variable]?.trim();
    if (value === undefined)
      throw new UsageError(
        `modelOptions.headers needs the variable ${variable}. Set it, and on outside workers name it in DROVER_SHARED_VARIABLES.`,
      );
    requireForm(variable, value, HEADER_VALUE);
    return value;
  });
  return { headers: filledHeaders(headers, values), headerSecrets };
}

type Form = [pattern: RegExp, problem: string];

const HEADER_VALUE: Form = [/^[ -~]*$/, "holds a line break or another character that an HTTP header cannot carry"];
const FORMS: Partial<Record<Setting, Form>> = {
  // It becomes part of a host's name.
  region: [/^[a-z\d-]+$/, "is not the name of a region"],
  credentialsFile: [/^\//, "must be an absolute path"],
};

function requireForm(variable: string, value: string, [pattern, problem]: Form): void {
  if (!pattern.test(value)) throw new UsageError(`${variable} ${problem}. Set it again.`);
}

function missingFrom(access: ModelAccess, provider: RemoteProvider, name: string): string | undefined {
  const { apiKey, baseUrl } = MODEL_VARIABLES[provider];
  const server = (example: string) =>
    access.baseUrl
      ? undefined
      : `the address of its server. Set ${baseUrl} or modelOptions.baseUrl, such as ${example}`;
  switch (provider) {
    case "chat":
      return server("http://127.0.0.1:8080/v1");
    case "bedrock":
      if (!access.apiKey && !(access.accessKeyId && access.secretAccessKey))
        return `a key. Set ${apiKey}, or AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY, which \`aws configure export-credentials --format env\` prints`;
      return access.region ? undefined : "a region. Set AWS_REGION";
    case "vertex":
      if (access.apiKey) return undefined;
      if (!access.credentialsFile)
        return `credentials. Set ${isClaude(name) ? "" : `${apiKey}, or `}GOOGLE_APPLICATION_CREDENTIALS to a service account's file or to the one that \`gcloud auth application-default login\` writes`;
      return access.project ? undefined : "a project. Set GOOGLE_CLOUD_PROJECT";
    default:
      if (!access.apiKey) return `a key. Set ${apiKey}`;
      return provider === "azure" ? server("https://NAME.openai.azure.com") : undefined;
  }
}
