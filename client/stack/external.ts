import { randomUUID } from "node:crypto";
import { errorCode, errorMessage, UsageError } from "../../core/errors.ts";
import { Connection as PostgresConnection } from "../../store/connection.ts";
import { connectionCure } from "../../store/database-url.ts";
import { S3Objects } from "../../store/objects/s3.ts";
import { type Bucket, bucketUrl, type Settings, type TemporalTarget } from "../../store/settings/settings.ts";

/** A busy machine must not be taken for a dead server. One that refuses the connection is reported at once. */
const TIMEOUT_MS = 30_000;

/** Connects once, and describes the server. */
export async function checkExternalPostgres(connectionString: string): Promise<string> {
  try {
    const client = new PostgresConnection({ connectionString });
    await client.connect();
    await client.end();
    return `database ${client.database} at ${client.host}:${client.port}`;
  } catch (cause) {
    throw new UsageError(
      `Cannot connect to the Postgres in DROVER_DATABASE_URL (${errorMessage(cause) || errorCode(cause)}). ` +
        connectionCure(cause),
      { cause },
    );
  }
}

/** Writes, reads and deletes one small object, and describes the bucket. */
export async function checkBucket(bucket: Bucket): Promise<string> {
  try {
    await new S3Objects(bucket, "checks").check(randomUUID());
    return bucketUrl(bucket);
  } catch (cause) {
    throw new UsageError(errorMessage(cause), { cause });
  }
}

/** Connects once, looks the namespace up, and describes it. */
export async function checkExternalTemporal(
  { namespace, ...target }: TemporalTarget,
  timeoutMs = TIMEOUT_MS,
): Promise<string> {
  const { Connection } = await import("@temporalio/client");
  const description = `namespace ${namespace} at ${target.address}`;
  let connection;
  try {
    // No proxy, as the worker uses none; no interceptors, as the default one retries.
    const channelArgs = { "grpc.enable_http_proxy": 0 };
    const { workflowService } = (connection = Connection.lazy({ ...target, channelArgs, interceptors: [] }));
    await connection.withDeadline(Date.now() + timeoutMs, () => workflowService.describeNamespace({ namespace }));
    return description;
  } catch (cause) {
    throw new UsageError(
      `Cannot use Temporal's ${description} (${errorMessage(cause).trim()}). Start that server, correct the ` +
        "TEMPORAL_* variables, or unset TEMPORAL_ADDRESS to use a local Temporal.",
      { cause },
    );
  } finally {
    await connection?.close();
  }
}

/** Checks each server that the settings name. */
export async function checkExternalServers({ databaseUrl, temporal, bucket }: Settings): Promise<void> {
  await Promise.all([
    databaseUrl && checkExternalPostgres(databaseUrl),
    temporal && checkExternalTemporal(temporal),
    bucket && checkBucket(bucket),
  ]);
}
