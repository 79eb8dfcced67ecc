import { createHash } from "node:crypto";
import { readFileSync } from "node:fs";
import { dirname } from "node:path";
import { orUndefined, UsageError } from "../../core/errors.ts";
import { bucketUrl, type Settings, type TemporalTarget } from "../../store/settings/settings.ts";
import type { StackState } from "./state.ts";

const PASSED_ON =
  /^(DROVER_(CONCURRENCY|LOG_LEVEL|(METRICS|HEALTH)_ADDRESS)|PATH|HOME|NODE_EXTRA_CA_CERTS|(REQUESTS|CURL)_CA_BUNDLE|SSL_CERT_(FILE|DIR)|(HTTPS?|ALL|NO)_PROXY|(https?|all|no)_proxy)$/;

/**
 * The whole environment of a background process, from which `readSettings` gives `settings` back. It outlives the
 * command that started it, so it must not keep that command's keys or Node options.
 */
export function backgroundEnvironment(settings: Settings): NodeJS.ProcessEnv {
  const isWorkerChosen = settings.isLocalWorkerWanted ?? (settings.databaseUrl && settings.temporal);
  return {
    ...Object.fromEntries(Object.entries(process.env).filter(([name]) => PASSED_ON.test(name))),
    DROVER_HOME: settings.home,
    DROVER_BLOBS: settings.bucket ? bucketUrl(settings.bucket) : settings.blobDirectory,
    ...settings.bucket?.variables,
    DROVER_DATABASE_URL: settings.databaseUrl,
    DROVER_HIDDEN_PATHS: settings.hiddenPaths?.join(":"),
    DROVER_TASK_QUEUE: settings.taskQueue,
    DROVER_LOCAL_WORKER: isWorkerChosen ? String(!settings.hasExternalWorkers) : undefined,
    DROVER_WORKSPACE_BACKEND: settings.workspaceBackend,
    DROVER_LANDLOCK_ABI: settings.landlockAbi?.toString(),
    DROVER_GRANT_CEILING: settings.grantCeilingFile,
    XDG_CACHE_HOME: dirname(settings.cacheDirectory),
    ...(settings.temporal && temporalEnvironment(settings.temporal)),
  };
}

function temporalEnvironment({ address, namespace, apiKey, tls }: TemporalTarget): NodeJS.ProcessEnv {
  return {
    TEMPORAL_ADDRESS: address,
    TEMPORAL_NAMESPACE: namespace,
    TEMPORAL_API_KEY: apiKey,
    TEMPORAL_TLS: tls === undefined ? undefined : String(tls !== false),
    ...(tls && {
      TEMPORAL_TLS_SERVER_NAME: tls.serverNameOverride,
      TEMPORAL_TLS_SERVER_CA_CERT_DATA: tls.serverRootCACertificate?.toString(),
      TEMPORAL_TLS_CLIENT_CERT_DATA: tls.clientCertPair?.crt.toString(),
      TEMPORAL_TLS_CLIENT_KEY_DATA: tls.clientCertPair?.key.toString(),
    }),
  };
}

/** Hashes, by variable name, of the settings that a running worker is bound to. Empty where the default holds. */
export function fingerprints(settings: Settings): Record<string, string> {
  const { home, blobDirectory, bucket, databaseUrl, temporal, grantCeilingFile } = settings;
  const hash = (value: unknown) => (value ? createHash("sha256").update(JSON.stringify(value)).digest("hex") : "");
  return {
    DROVER_DATABASE_URL: hash(databaseUrl),
    DROVER_BLOBS: hash(bucket ? [bucket.name, bucket.prefix] : blobDirectory !== `${home}/blobs` && blobDirectory),
    "AWS_*": hash(bucket?.variables),
    DROVER_TASK_QUEUE: hash(settings.taskQueue),
    DROVER_WORKSPACE_BACKEND: hash(settings.workspaceBackend),
    DROVER_LANDLOCK_ABI: hash(settings.landlockAbi),
    // The worker reads the file once, so an edit is a change of settings too.
    DROVER_GRANT_CEILING: hash(grantCeilingFile && [orUndefined(() => readFileSync(grantCeilingFile, "utf8"))]),
    TEMPORAL_ADDRESS: hash(temporal?.address),
    TEMPORAL_NAMESPACE: hash(temporal?.namespace),
    TEMPORAL_API_KEY: hash(temporal?.apiKey),
    "TEMPORAL_TLS*": hash(temporal?.tls),
  };
}

/** A command that wrote runs where the worker does not look would wait for ever. */
export function checkSameSettings(settings: Settings, state: StackState): void {
  const changed = Object.entries(fingerprints(settings)).find(([name, hash]) => (state.settings[name] ?? "") !== hash);
  if (!changed) return;
  const [name, hash] = changed;
  const before = !state.settings[name] ? `without ${name}` : hash ? `with another ${name}` : `with ${name} set`;
  throw new UsageError(
    `The stack in ${settings.home} was started ${before}. Run \`drover down\` to restart it with the present ` +
      "settings, or set DROVER_HOME to another directory to run a second stack.",
  );
}
