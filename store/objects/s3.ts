import { createReadStream } from "node:fs";
import { stat } from "node:fs/promises";
import { Readable } from "node:stream";
import { setTimeout as sleep } from "node:timers/promises";
import type { ListMultipartUploadsRequest, S3, S3ServiceException } from "@aws-sdk/client-s3";
import { errorCode, errorMessage } from "../../core/errors.ts";
import { oneLine } from "../../core/text.ts";
import { type Bucket, bucketUrl } from "../settings/settings.ts";
import { BucketError, MissingObjectError, type Objects, type StoredObject } from "./objects.ts";

const MIN_PART_BYTES = 8 * 1024 * 1024;
const MAX_PARTS = 10_000;
const PARTS_AT_ONCE = 3;
/** Rides out a blip, so that the step need not be taken again. A longer outage is the caller's to wait for. */
const PAUSES_MS = [100, 400, 1500];
const CONNECT_TIMEOUT_MS = 5000;
const SILENCE_TIMEOUT_MS = 30_000;

/** Loads the SDK on first use: it is slow to load, and most commands read only Postgres. */
export class S3Objects implements Objects {
  readonly location: string;
  readonly #prefix: string;
  #client: Promise<S3> | undefined;

  constructor(
    private readonly bucket: Bucket,
    folder: string,
  ) {
    this.location = `${bucketUrl(bucket)}/${folder}`;
    this.#prefix = `${bucket.prefix && `${bucket.prefix}/`}${folder}/`;
  }

  async adopt(name: string, path: string): Promise<void> {
    const partSize = Math.max(MIN_PART_BYTES, Math.ceil((await stat(path)).size / MAX_PARTS));
    await this.#ask(async (client) => {
      const { Upload } = await import("@aws-sdk/lib-storage");
      const params = { ...this.#address(name), Body: createReadStream(path) };
      try {
        await new Upload({ client, params, partSize, queueSize: PARTS_AT_ONCE }).done();
      } finally {
        params.Body.destroy();
      }
    });
  }

  /** A bucket with versioning would keep what was there. */
  async overwrite(name: string, content: Buffer): Promise<void> {
    const { Bucket, Key } = this.#address(name);
    await this.#ask((client) => client.putObject({ Bucket, Key, Body: content }));
    const listed = await this.#ask((client) => unless([501], client.listObjectVersions({ Bucket, Prefix: Key })));
    for (const { VersionId } of listed?.Versions?.filter((old) => old.Key === Key && !old.IsLatest) ?? [])
      await this.#ask((client) => client.deleteObject({ Bucket, Key, VersionId }).catch(unlessGone));
  }

  /** A download that breaks off goes on from where it was. */
  async *read(name: string): AsyncGenerator<Buffer> {
    const client = await this.#load();
    for (let offset = 0, failures = 0; ;) {
      try {
        const Range = offset > 0 ? `bytes=${offset}-` : undefined;
        const { Body } = await client.getObject({ ...this.#address(name), Range });
        if (!(Body instanceof Readable)) throw new Error("The answer has no body.");
        for await (const chunk of Body as AsyncIterable<Buffer>) {
          yield chunk;
          offset += chunk.length;
          failures = 0;
        }
        return;
      } catch (error) {
        if (nameOf(error) === "NoSuchKey") throw new MissingObjectError(this, name);
        await this.#pauseOrThrow(error, failures++);
      }
    }
  }

  async has(name: string): Promise<boolean> {
    return (await this.#ask((client) => unless([404], client.headObject(this.#address(name))))) !== undefined;
  }

  async *list(): AsyncGenerator<StoredObject> {
    const request = { Bucket: this.bucket.name, Prefix: this.#prefix };
    let ContinuationToken: string | undefined;
    do {
      const page = await this.#ask((client) => client.listObjectsV2({ ...request, ContinuationToken }));
      for (const { Key = "", Size = 0 } of page.Contents ?? [])
        yield { name: Key.slice(this.#prefix.length), size: Size };
      ContinuationToken = page.NextContinuationToken;
    } while (ContinuationToken);
  }

  async remove(name: string): Promise<void> {
    await this.#ask((client) => client.deleteObject(this.#address(name)).catch(unlessGone));
  }

  /** Does nothing where the server or the key cannot list them. */
  async abortUploads(isDead: (upload: { name: string; ageMs: number }) => boolean): Promise<void> {
    const Bucket = this.bucket.name;
    for (let after: { KeyMarker?: string; UploadIdMarker?: string } | undefined = {}; after;) {
      const request: ListMultipartUploadsRequest = { Bucket, Prefix: this.#prefix, ...after };
      const page = await this.#ask((client) => unless([403, 501], client.listMultipartUploads(request)));
      for (const { Key = "", UploadId, Initiated = new Date() } of page?.Uploads ?? []) {
        if (isDead({ name: Key.slice(this.#prefix.length), ageMs: Date.now() - Initiated.getTime() }))
          await this.#ask((client) => unless([403, 404], client.abortMultipartUpload({ Bucket, Key, UploadId })));
      }
      after = page?.IsTruncated
        ? { KeyMarker: page.NextKeyMarker, UploadIdMarker: page.NextUploadIdMarker }
        : undefined;
    }
  }

  /** Throws unless these settings can list, write, read and delete. Listing is first: a write may create a bucket. */
  async check(name: string): Promise<void> {
    await this.#ask((client) => client.listObjectsV2({ Bucket: this.bucket.name, Prefix: this.#prefix, MaxKeys: 1 }));
    await this.overwrite(name, Buffer.from(name));
    await Readable.from(this.read(name)).toArray();
    await this.remove(name);
  }

  #address(name: string): { Bucket: string; Key: string } {
    return { Bucket: this.bucket.name, Key: this.#prefix + name };
  }

  #load(): Promise<S3> {
    return (this.#client ??= clientFor(this.bucket));
  }

  async #ask<Result>(request: (client: S3) => Promise<Result>): Promise<Result> {
    const client = await this.#load();
    for (let failures = 0; ; failures++) {
      try {
        return await request(client);
      } catch (error) {
        await this.#pauseOrThrow(error, failures);
      }
    }
  }

  /** The SDK's error is not kept as the cause: it can hold the signed request, and causes are logged. */
  async #pauseOrThrow(error: unknown, failures: number): Promise<void> {
    const cure = cureFor(error);
    const pauseMs = PAUSES_MS[failures];
    if (cure === undefined && pauseMs !== undefined) return sleep(pauseMs);
    const { S3ServiceException } = await import("@aws-sdk/client-s3");
    const what = error instanceof S3ServiceException ? error.name : errorCode(error) || errorMessage(error);
    const where = `The blob store ${bucketUrl(this.bucket)}`;
    throw new BucketError(
      cure === undefined
        ? `${where} cannot be reached (${oneLine(what, 200)}). Start that server, or correct AWS_ENDPOINT_URL.`
        : `${where} cannot be used (${oneLine(what, 200)}). ${cure}`,
      cure !== undefined,
    );
  }
}

/** With no key in the settings, the SDK looks for a profile or a role, as all of AWS's tools do. */
async function clientFor({ variables }: Bucket): Promise<S3> {
  // Else every command on Node 20 prints a notice about the SDK's later releases.
  process.env.AWS_SDK_JS_NODE_VERSION_SUPPORT_WARNING_DISABLED ??= "true";
  const { S3 } = await import("@aws-sdk/client-s3");
  const { AWS_ACCESS_KEY_ID: accessKeyId, AWS_SECRET_ACCESS_KEY: secretAccessKey, AWS_PROFILE: profile } = variables;
  const endpoint = variables.AWS_ENDPOINT_URL_S3 ?? variables.AWS_ENDPOINT_URL;
  const sessionToken = variables.AWS_SESSION_TOKEN;
  return new S3({
    endpoint,
    forcePathStyle: endpoint !== undefined,
    region: variables.AWS_REGION ?? variables.AWS_DEFAULT_REGION ?? "us-east-1",
    followRegionRedirects: true,
    ...(accessKeyId && secretAccessKey ? { credentials: { accessKeyId, secretAccessKey, sessionToken } } : { profile }),
    maxAttempts: 1,
    requestHandler: { connectionTimeout: CONNECT_TIMEOUT_MS, socketTimeout: SILENCE_TIMEOUT_MS },
    // Not every server knows AWS's newer checksums. Requests are signed over their content, and reads are hashed.
    requestChecksumCalculation: "WHEN_REQUIRED",
    responseChecksumValidation: "WHEN_REQUIRED",
  });
}

/** Undefined for a failure that may pass by itself. */
function cureFor(error: unknown): string | undefined {
  const [name, status = 500] = [nameOf(error), statusOf(error)];
  if (name === "CredentialsProviderError") return "Set AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY, or AWS_PROFILE.";
  if (name === "NoSuchBucket") return "Create that bucket, or correct DROVER_BLOBS.";
  if (status >= 500 || status < 300 || status === 408 || status === 429 || name === "RequestTimeout") return undefined;
  if (status === 401 || status === 403 || /Token/.test(name))
    return "Check AWS_ACCESS_KEY_ID, AWS_SECRET_ACCESS_KEY and AWS_SESSION_TOKEN, and that they may list, read, write and delete there.";
  return "Check DROVER_BLOBS, AWS_ENDPOINT_URL and AWS_REGION.";
}

function unless<Result>(statuses: number[], request: Promise<Result>): Promise<Result | undefined> {
  return request.catch((error: unknown) =>
    statuses.includes(statusOf(error) ?? 0) ? undefined : Promise.reject(error),
  );
}

/** Amazon's service deletes what is not there. Google's and others answer 404. */
function unlessGone(error: unknown): void {
  if (statusOf(error) !== 404 || nameOf(error) === "NoSuchBucket") throw error;
}

function nameOf(error: unknown): string {
  return (Object(error) as { name?: string }).name ?? "";
}

function statusOf(error: unknown): number | undefined {
  return (Object(error) as Partial<S3ServiceException>).$metadata?.httpStatusCode;
}
