import type { ClientConfig } from "pg";
import { errorCode, errorMessage } from "../core/errors.ts";

/** A busy machine must not be taken for a dead server. */
const DEFAULT_PATIENCE_MS = 30_000;

/** pg's own modes, and one that it lacks, as the nearest that both it and Postgres's programs know. */
const SSL_MODES: Record<string, string> = { "no-verify": "require", allow: "disable" };

export function parametersOf(url: string): URLSearchParams {
  return new URLSearchParams(url.split("?").slice(1).join("?"));
}

/** How long a connection may go with no sign of the server. */
export function patienceMsOf(url: string): number {
  const seconds = Number(parametersOf(url).get("connect_timeout"));
  return seconds >= 1 && seconds <= 86_400 ? seconds * 1000 : DEFAULT_PATIENCE_MS;
}

/**
 * Gives a URL the meaning that it has for `psql`. Left to itself, pg takes `sslmode=require` for `verify-full`, which
 * the URLs that RDS and Supabase hand out cannot pass.
 */
export function clientConfig(url: string): ClientConfig {
  const given = parametersOf(url);
  const mode = SSL_MODES[given.get("sslmode") ?? ""];
  // Of two parameters with one name, the last counts.
  const added = [
    "uselibpqcompat=true",
    ...(mode === undefined ? [] : [`sslmode=${mode}`]),
    ...(given.get("sslrootcert") === "system" ? ["sslrootcert=", "sslmode=verify-full"] : []),
  ];
  return {
    connectionString: `${url}${url.includes("?") ? "&" : "?"}${added.join("&")}`,
    enableChannelBinding: given.get("channel_binding") === "require",
  };
}

/** What to do about a failure to connect to an outside Postgres. */
export function connectionCure(error: unknown): string {
  const [code, message] = [errorCode(error) ?? "", errorMessage(error)];
  if (/CERT|UNABLE_TO_VERIFY/.test(code) || /sslrootcert/.test(message))
    return "Add sslrootcert=FILE to the URL, with the certificate of the server's authority, and use a host name that is on the server's own.";
  if (/does not support SSL/.test(message)) return "Turn TLS on at that server, or put sslmode=disable in the URL.";
  if (/no encryption|SSL off/.test(message))
    return "Add sslmode=require to the URL, or allow this machine at the server.";
  if (/^(28|3D)/.test(code)) return "Correct the user, password and database in the URL.";
  return "Start that server, correct the URL, or unset it to use a local Postgres.";
}
