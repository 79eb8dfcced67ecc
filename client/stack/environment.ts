import { dirname } from "node:path";
import { bucketUrl } from "../../store/objects/bucket.ts";
import type { Settings, TemporalTarget } from "../../store/settings/settings.ts";

const PASSED_ON =
  /^(DROVER_(CONCURRENCY|LOG_LEVEL|(METRICS|HEALTH)_ADDRESS)|PATH|HOME|NODE_EXTRA_CA_CERTS|(REQUESTS|CURL)_CA_BUNDLE|SSL_CERT_(FILE|DIR)|(HTTPS?|ALL|NO)_PROXY|(https?|all|no)_proxy)$/;

/**
 * The whole environment of a background process, from which `readSettings` gives `settings` back. It outlives the
 * command that started it, so it must not keep that command's keys or Node options.
 */
export function backgroundEnvironment(settings: Settings): NodeJS.ProcessEnv {
  return {
    ...Object.fromEntries(Object.entries(process.env).filter(([name]) => PASSED_ON.test(name))),
    DROVER_HOME: settings.home,
    DROVER_BLOBS: settings.bucket ? bucketUrl(settings.bucket) : settings.blobDirectory,
    ...settings.bucket?.variables,
    DROVER_DATABASE_URL: settings.databaseUrl,
    DROVER_HIDDEN_PATHS: settings.hiddenPaths?.join(":"),
    DROVER_TASK_QUEUE: settings.taskQueue,
    DROVER_LOCAL_WORKER: String(!settings.hasOutsideWorkers),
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
