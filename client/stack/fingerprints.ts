import { createHash } from "node:crypto";
import { readFileSync } from "node:fs";
import { UsageError } from "../../core/errors.ts";
import type { Settings } from "../../store/settings/settings.ts";
import type { State } from "./state.ts";

/** Hashes, by variable name, of the settings that a running worker is bound to. Empty where the default holds. */
export function fingerprints(settings: Settings): Record<string, string> {
  const { home, blobDirectory, bucket, databaseUrl, temporal } = settings;
  const hash = (value: unknown) => (value ? createHash("sha256").update(JSON.stringify(value)).digest("hex") : "");
  return {
    DROVER_DATABASE_URL: hash(databaseUrl),
    DROVER_BLOBS: hash(bucket ? [bucket.name, bucket.prefix] : blobDirectory !== `${home}/blobs` && blobDirectory),
    "AWS_*": hash(bucket?.variables),
    DROVER_TASK_QUEUE: hash(settings.taskQueue),
    DROVER_WORKSPACE_BACKEND: hash(settings.workspaceBackend),
    DROVER_LANDLOCK_ABI: hash(settings.landlockAbi),
    DROVER_GRANT_CEILING: hash(settings.grantCeilingFile && contentOf(settings.grantCeilingFile)),
    TEMPORAL_ADDRESS: hash(temporal?.address),
    TEMPORAL_NAMESPACE: hash(temporal?.namespace),
    TEMPORAL_API_KEY: hash(temporal?.apiKey),
    "TEMPORAL_TLS*": hash(temporal?.tls),
  };
}

/** The worker reads the file once, so an edit is a change of settings too. */
function contentOf(path: string): string[] {
  try {
    return [readFileSync(path, "utf8")];
  } catch {
    return [];
  }
}

/** A command that wrote runs where the worker does not look would wait for ever. */
export function checkSameSettings(settings: Settings, state: State): void {
  const changed = Object.entries(fingerprints(settings)).find(([name, hash]) => (state.settings[name] ?? "") !== hash);
  if (!changed) return;
  const [name, hash] = changed;
  const before = !state.settings[name] ? `without ${name}` : hash ? `with another ${name}` : `with ${name} set`;
  throw new UsageError(
    `The stack in ${settings.home} was started ${before}. Run \`drover down\` to restart it with the present ` +
      "settings, or set DROVER_HOME to another directory to run a second stack.",
  );
}
