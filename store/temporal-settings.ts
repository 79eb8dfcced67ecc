import { readFileSync } from "node:fs";
import { errorCode, UsageError } from "../core/errors.ts";
import { booleanVariable, type Environment } from "./environment.ts";
import type { TemporalTarget, TemporalTls } from "./settings.ts";

export function temporalTarget(address: string, env: Environment): TemporalTarget {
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
