import { existsSync, readFileSync } from "node:fs";
import { homedir } from "node:os";
import { isAbsolute, join, resolve } from "node:path";
import { errorCode, UsageError } from "../../core/errors.ts";

export interface Settings {
  /** All data of one local stack. Absolute. */
  home: string;
  /** Fetched and compiled programs, shared by all homes. */
  cacheDirectory: string;
  /** Holds large blobs. With a `bucket`, only those that are on their way there. */
  blobDirectory: string;
  bucket: Bucket | undefined;
  /** An outside Postgres. Without it, the local stack starts one. */
  databaseUrl?: string;
  /** An outside Temporal. Without it, the local stack starts one. */
  temporal?: TemporalTarget;
  /** Default: one that is named after the store. */
  taskQueue?: string;
  /** The workers are elsewhere. A client then starts nothing, and a run takes no key, PATH or home from it. */
  hasExternalWorkers?: true;
  /** The user has asked for a local worker, whoever else serves the store. */
  isLocalWorkerWanted?: true;
  /** Without it, the best one that works. */
  workspaceBackend?: BackendName;
  /** Use no Landlock feature that is newer, whatever the kernel has. */
  landlockAbi?: number;
  /** A file with the most that any task may be granted. Absolute. */
  grantCeilingFile?: string;
  /** Kept from every sandbox, although they may lie in a system folder such as /etc. Absolute. */
  hiddenPaths?: string[];
}

/** S3-compatible storage. */
export interface Bucket {
  name: string;
  /** With no slash at either end. May be empty. */
  prefix: string;
  /** The `AWS_*` variables, keys included. */
  variables: Record<string, string | undefined>;
}

/** Best first. */
export const BACKEND_NAMES = ["overlay", "directory"] as const;
export type BackendName = (typeof BACKEND_NAMES)[number];

/** Spreadable into both `Connection.connect` and `NativeConnection.connect`, namespace aside. */
export interface TemporalTarget {
  address: string;
  namespace: string;
  apiKey?: string;
  /** Absent: TLS is on only with an API key. */
  tls?: TemporalTls | false;
}

export interface TemporalTls {
  serverNameOverride?: string;
  serverRootCACertificate?: Buffer;
  clientCertPair?: { crt: Buffer; key: Buffer };
}

/** An empty variable counts as unset. Throws `UsageError` on a bad value, and never quotes one that may be secret. */
export function readSettings(environment: Environment): Settings {
  const env = Object.fromEntries(Object.entries(environment).filter(([, value]) => value));
  const userHome = env.HOME ?? homedir();
  const onMac = process.platform === "darwin";
  const data = xdg(env.XDG_DATA_HOME) ?? join(userHome, onMac ? "Library/Application Support" : ".local/share");
  const cache = xdg(env.XDG_CACHE_HOME) ?? join(userHome, onMac ? "Library/Caches" : ".cache");
  const home = absolutePath(env.DROVER_HOME ?? join(data, "drover"), userHome);
  const isRemote = /^[a-z][a-z\d+.-]*:\/\//i.test(env.DROVER_BLOBS ?? "");
  const read = variableReader(env);
  const backends = "overlay or directory, or unset it to get the best that works";
  return {
    home,
    cacheDirectory: join(cache, "drover"),
    blobDirectory: env.DROVER_BLOBS && !isRemote ? absolutePath(env.DROVER_BLOBS, userHome) : join(home, "blobs"),
    bucket: isRemote ? bucket(env) : undefined,
    databaseUrl: env.DROVER_DATABASE_URL && databaseUrl(env.DROVER_DATABASE_URL),
    temporal: env.TEMPORAL_ADDRESS ? temporalTarget(env.TEMPORAL_ADDRESS, env) : undefined,
    taskQueue: env.DROVER_TASK_QUEUE && taskQueue(env.DROVER_TASK_QUEUE),
    ...workers(env),
    workspaceBackend: read("DROVER_WORKSPACE_BACKEND", backends, (text) => BACKEND_NAMES.find((name) => name === text)),
    landlockAbi: read("DROVER_LANDLOCK_ABI", "a version such as 4, or unset it", landlockAbi),
    hiddenPaths: hiddenPaths(env, userHome),
    grantCeilingFile: env.DROVER_GRANT_CEILING && absolutePath(env.DROVER_GRANT_CEILING, userHome),
  };
}

/** The XDG specification has a relative path ignored. */
function xdg(path: string | undefined): string | undefined {
  return path && isAbsolute(path) ? path : undefined;
}

/** A tilde arrives unexpanded from `.env` files and service definitions. */
function absolutePath(path: string, userHome: string): string {
  return resolve(path.replace(/^~(?=\/|$)/, () => userHome));
}

function bucket(env: Environment): Bucket {
  const [, name, path = ""] = /^s3:\/\/([\w.-]{3,})(\/[^?#\p{Cc}]*)?$/u.exec(env.DROVER_BLOBS ?? "") ?? [];
  const folders = path.split("/").filter(Boolean);
  if (name === undefined || folders.includes(".") || folders.includes("..")) {
    throw new UsageError(
      "DROVER_BLOBS must be a directory or s3://BUCKET/PREFIX. The server goes in AWS_ENDPOINT_URL, and the key in " +
        "AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY.",
    );
  }
  for (const variable of ["AWS_ENDPOINT_URL", "AWS_ENDPOINT_URL_S3"]) {
    const url = env[variable];
    if (url && !(/^https?:\/\/[^@]+$/.test(url) && URL.canParse(url)))
      throw new UsageError(`${variable} must be a URL with no password, such as https://s3.example.com:9000.`);
  }
  if (!env.AWS_ACCESS_KEY_ID !== !env.AWS_SECRET_ACCESS_KEY)
    throw new UsageError(
      "Set both AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY, or neither to use a profile or a role.",
    );
  const names = Object.keys(env).filter(
    (variable) => variable.startsWith("AWS_") && !variable.startsWith("AWS_SDK_JS_"),
  );
  const variables = Object.fromEntries(names.sort().map((variable) => [variable, env[variable]]));
  return { name, prefix: folders.join("/"), variables };
}

/** Those that the owner names, and the files of Drover's own keys. */
function hiddenPaths(env: Environment, userHome: string): string[] | undefined {
  const paths = [
    ...(env.DROVER_HIDDEN_PATHS?.split(":") ?? []),
    env.TEMPORAL_TLS_CLIENT_KEY_PATH,
    env.TEMPORAL_TLS_KEY,
    new URLSearchParams(env.DROVER_DATABASE_URL?.split("?")[1]).get("sslkey"),
    env.AWS_SHARED_CREDENTIALS_FILE,
    env.AWS_WEB_IDENTITY_TOKEN_FILE,
    env.AWS_CONTAINER_AUTHORIZATION_TOKEN_FILE,
  ].flatMap((path) => (path ? absolutePath(path, userHome) : []));
  return paths.length > 0 ? [...new Set(paths)] : undefined;
}

/** What no sandbox sees, whatever it is granted. */
export function privatePaths({ home, blobDirectory, hiddenPaths = [] }: Settings): string[] {
  return [home, blobDirectory, ...hiddenPaths.filter((path) => existsSync(path))];
}

function taskQueue(value: string): string {
  if (/^[a-z\d][\w.-]{0,99}$/i.test(value)) return value;
  throw new UsageError(`DROVER_TASK_QUEUE is ${JSON.stringify(value)}. Use up to 100 letters, digits, ., _ and -.`);
}

/** With both servers shared, a worker that started unasked on someone's laptop would take other people's runs. */
function workers(env: Environment): Pick<Settings, "hasExternalWorkers" | "isLocalWorkerWanted"> {
  const hasServers = Boolean(env.TEMPORAL_ADDRESS && env.DROVER_DATABASE_URL);
  const isLocal = booleanVariable(env, "DROVER_LOCAL_WORKER");
  if (isLocal) return { isLocalWorkerWanted: true };
  if (hasServers) return { hasExternalWorkers: true };
  if (isLocal === undefined) return {};
  throw new UsageError("DROVER_LOCAL_WORKER is false, which needs both TEMPORAL_ADDRESS and DROVER_DATABASE_URL.");
}

function landlockAbi(text: string): number | undefined {
  return /^[1-9]\d?$/.test(text) ? Number(text) : undefined;
}

function databaseUrl(value: string): string {
  // With a Unix socket the host is empty, which Postgres allows after a user name and the URL standard does not.
  if (/^postgres(ql)?:\/\//.test(value) && URL.canParse(value.replace("@/", "@localhost/"))) return value;
  throw new UsageError(
    "DROVER_DATABASE_URL is not a Postgres URL. Write it as postgres://USER:PASSWORD@HOST:PORT/DATABASE, " +
      "with special characters percent-encoded, or unset it to use a local Postgres.",
  );
}

export type Environment = NodeJS.ProcessEnv;

/** Its result is undefined for a variable that is unset or empty. It throws if `parse` makes nothing of the text. */
export function variableReader(env: Environment) {
  return <Value>(name: string, cure: string, parse: (text: string) => Value | undefined) => {
    const text = env[name];
    const value = text ? parse(text) : undefined;
    if (text && value === undefined) throw new UsageError(`${name} is ${JSON.stringify(text)}. Set it to ${cure}.`);
    return value;
  };
}

function booleanVariable(env: Environment, name: string): boolean | undefined {
  const parse = (text: string) => (/^(1|true)$/i.test(text) ? true : /^(0|false)$/i.test(text) ? false : undefined);
  return variableReader(env)(name, "true or false", parse);
}

function temporalTarget(address: string, env: Environment): TemporalTarget {
  const match = /^(?:[\w.-]+|\[[\da-f:.]+\])(?::(\d+))?$/i.exec(address);
  const port = Number(match?.[1] ?? 7233);
  if (!match || port < 1 || port > 65535) {
    throw new UsageError(
      "TEMPORAL_ADDRESS must be HOST:PORT with no scheme, such as localhost:7233. Unset it to use a local Temporal.",
    );
  }
  return {
    address: match[1] ? address : `${address}:${port}`,
    namespace: env.TEMPORAL_NAMESPACE ?? "default",
    apiKey: env.TEMPORAL_API_KEY,
    tls: temporalTls(env),
  };
}

function temporalTls(env: Environment): TemporalTarget["tls"] {
  const enabled = booleanVariable(env, "TEMPORAL_TLS");
  if (enabled === false) return false;
  if (booleanVariable(env, "TEMPORAL_TLS_DISABLE_HOST_VERIFICATION")) {
    throw new UsageError(
      "Temporal's TypeScript SDK cannot skip host verification. Unset TEMPORAL_TLS_DISABLE_HOST_VERIFICATION, " +
        "and set TEMPORAL_TLS_SERVER_NAME to a name on the server's certificate.",
    );
  }
  const crt = pem(env, "TEMPORAL_TLS_CLIENT_CERT", "TEMPORAL_TLS_CERT");
  const key = pem(env, "TEMPORAL_TLS_CLIENT_KEY", "TEMPORAL_TLS_KEY");
  if (!crt !== !key) {
    throw new UsageError(
      "A Temporal client certificate needs its key. Set both TEMPORAL_TLS_CLIENT_CERT_PATH and " +
        "TEMPORAL_TLS_CLIENT_KEY_PATH (or their _DATA forms), or neither.",
    );
  }
  const tls: TemporalTls = {
    serverNameOverride: env.TEMPORAL_TLS_SERVER_NAME,
    serverRootCACertificate: pem(env, "TEMPORAL_TLS_SERVER_CA_CERT", "TEMPORAL_TLS_CA"),
    clientCertPair: crt && key && { crt, key },
  };
  return enabled || env.TEMPORAL_API_KEY || Object.values(tls).some(Boolean) ? tls : undefined;
}

/** Reads `NAME_PATH` or `NAME_DATA`. Temporal's CLI also takes an older spelling of each. */
function pem(env: Environment, name: string, olderName: string): Buffer | undefined {
  const pathVariable = env[`${name}_PATH`] ? `${name}_PATH` : olderName;
  const dataVariable = env[`${name}_DATA`] ? `${name}_DATA` : `${olderName}_DATA`;
  const [path, data] = [env[pathVariable], env[dataVariable]];
  if (path && data) throw new UsageError(`${pathVariable} and ${dataVariable} are both set. Unset one of them.`);
  if (!path) return data ? Buffer.from(data) : undefined;
  try {
    return readFileSync(path);
  } catch (cause) {
    // Only the code: the value may be a key pasted into the wrong variable.
    throw new UsageError(`${pathVariable} must name a readable PEM file (${errorCode(cause)}).`);
  }
}

export function bucketUrl({ name, prefix }: Bucket): string {
  return `s3://${name}${prefix && `/${prefix}`}`;
}
