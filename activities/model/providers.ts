import { readFile } from "node:fs/promises";
import type { LanguageModelV3, LanguageModelV3StreamResult } from "@ai-sdk/provider";
import { UsageError } from "../../core/errors.ts";
import { isJsonObject, parseJson } from "../../core/json.ts";
import { isClaude, type ModelAccess } from "../../core/model/access.ts";
import { parseModel, type RemoteProvider } from "../../core/model/model.ts";
import { MODEL_PACKAGES, requirePackage } from "../../store/model-packages.ts";
import { chatApi, converseApi, type Dialect, geminiApi, messagesApi, responsesApi } from "./dialects.ts";
import type { ModelRequest } from "./request.ts";
import { createFetch, proxyFor } from "./transport.ts";

/** What every package takes. Each setting is passed even when it is empty, or they would fall back on `process.env`. */
interface Connection {
  apiKey: string;
  baseURL: string;
  fetch: typeof fetch;
}

interface Service {
  dialect: Dialect;
  /** Where it is unless the user says otherwise. */
  address?: (access: ModelAccess) => string;
  connect(connection: Connection, access: ModelAccess): Promise<(name: string) => LanguageModelV3>;
}

/** Google's package gives a call that has no id a random one. An empty one is replaced by one that a retry repeats. */
const generateId = () => "";

const SERVICES: Record<RemoteProvider, Service> = {
  anthropic: {
    dialect: messagesApi,
    address: () => "https://api.anthropic.com",
    connect: async (connection) => (await import("@ai-sdk/anthropic")).createAnthropic(at(connection, "/v1")),
  },
  openai: {
    dialect: responsesApi,
    address: () => "https://api.openai.com/v1",
    connect: async (connection) => (await import("@ai-sdk/openai")).createOpenAI(connection),
  },
  chat: {
    dialect: chatApi,
    async connect(connection) {
      const { createOpenAICompatible } = await import("@ai-sdk/openai-compatible");
      // The package files Gemini's thought signatures under this name, and sends back only those under "google".
      return createOpenAICompatible({ ...connection, name: "google", includeUsage: true });
    },
  },
  azure: {
    dialect: responsesApi,
    connect: (connection) =>
      fromPeer("azure", "createAzure", {
        ...connection,
        baseURL: connection.baseURL.replace(/(\/openai(\/v1)?)?$/, "/openai/v1"),
      }),
  },
  bedrock: {
    dialect: converseApi,
    address: ({ region }) => `https://bedrock-runtime.${region}.amazonaws.com`,
    connect: (connection, { region, accessKeyId, secretAccessKey, sessionToken }) =>
      fromPeer("bedrock", "createAmazonBedrock", { ...connection, region, accessKeyId, secretAccessKey, sessionToken }),
  },
  gemini: {
    dialect: geminiApi,
    address: () => "https://generativelanguage.googleapis.com",
    connect: (connection) =>
      fromPeer("gemini", "createGoogleGenerativeAI", { ...at(connection, "/v1beta"), generateId }),
  },
  vertex: {
    dialect: geminiApi,
    address({ apiKey, region = "global" }) {
      if (apiKey || region === "global") return "https://aiplatform.googleapis.com";
      return `https://${/^(eu|us)$/.test(region) ? `aiplatform.${region}.rep` : `${region}-aiplatform`}.googleapis.com`;
    },
    connect: async (connection, access) =>
      fromPeer("vertex", "createVertex", { ...(await onVertex(connection, access, "google")), generateId }),
  },
};

const CLAUDE_ON_VERTEX: Service = {
  dialect: messagesApi,
  connect: async (connection, access) =>
    fromPeer("vertex", "createVertexAnthropic", await onVertex(connection, access, "anthropic/models"), "/anthropic"),
};

/** Starts one streamed request. It calls the package's own `doStream`, which neither retries nor prints. */
export async function startStream(
  provider: RemoteProvider,
  request: ModelRequest,
): Promise<LanguageModelV3StreamResult> {
  const { access, signal } = request;
  const { name } = parseModel(request.model);
  const service = provider === "vertex" && isClaude(name) ? CLAUDE_ON_VERTEX : SERVICES[provider];
  const { fields, headers, ...call } = service.dialect(request, name);
  const connection = {
    apiKey: access.apiKey ?? "",
    baseURL: baseUrl(provider, access),
    fetch: createFetch(request, fields),
  };
  const model = (await service.connect(connection, access))(name);
  return model.doStream({ ...call, headers: { ...headers, ...access.headers }, abortSignal: signal });
}

/** Without a trailing slash. OpenAI's convention includes `/v1` in a base URL, and the others' leave the path out. */
export function baseUrl(provider: RemoteProvider, access: ModelAccess): string {
  return (access.baseUrl ?? SERVICES[provider].address?.(access) ?? "").replace(/\/+$/, "");
}

function at(connection: Connection, path: string): Connection {
  return { ...connection, baseURL: connection.baseURL + path };
}

/** An optional package's types are not there for those who build without it. */
async function fromPeer(provider: keyof typeof MODEL_PACKAGES, factory: string, settings: object, entry = "") {
  requirePackage(provider);
  type Factory = (settings: object) => (name: string) => LanguageModelV3;
  const create = ((await import(MODEL_PACKAGES[provider].name + entry)) as Record<string, Factory>)[factory];
  if (create === undefined)
    throw new UsageError(`${MODEL_PACKAGES[provider].name} lacks ${factory}. Install it again.`);
  return create(settings);
}

async function onVertex(connection: Connection, access: ModelAccess, publisher: string): Promise<object> {
  if (access.apiKey) return at(connection, `/v1/publishers/${publisher}`);
  const { project, region: location = "global", credentialsFile = "" } = access;
  // Read here, since Google's library looks elsewhere when it is given nothing, and quotes a file that it cannot parse.
  const credentials = parseJson(await readFile(credentialsFile, "utf8").catch(() => ""));
  if (!isJsonObject(credentials))
    throw new UsageError(`GOOGLE_APPLICATION_CREDENTIALS names ${credentialsFile}, which is not a readable JSON file.`);
  const proxy = proxyFor("https://oauth2.googleapis.com", { access });
  return {
    ...at(connection, `/v1/projects/${project}/locations/${location}/publishers/${publisher}`),
    project,
    location,
    googleAuthOptions: { credentials, clientOptions: { transporterOptions: { proxy } } },
  };
}
