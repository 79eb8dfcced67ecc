import { type Bucket, bucketUrl } from "../settings/settings.ts";
import type { Objects, StoredObject } from "./objects.ts";
import type { S3Objects } from "./s3.ts";

/** Loads the S3 client on first use: it is slow to load, and most commands read only Postgres. */
export class BucketObjects implements Objects {
  readonly location: string;
  #loaded: Promise<S3Objects> | undefined;

  constructor(
    private readonly bucket: Bucket,
    private readonly folder: string,
  ) {
    this.location = `${bucketUrl(bucket)}/${folder}`;
  }

  async adopt(name: string, path: string): Promise<void> {
    return (await this.#load()).adopt(name, path);
  }

  async overwrite(name: string, content: Buffer): Promise<void> {
    return (await this.#load()).overwrite(name, content);
  }

  async *read(name: string): AsyncGenerator<Buffer> {
    yield* (await this.#load()).read(name);
  }

  async has(name: string): Promise<boolean> {
    return (await this.#load()).has(name);
  }

  async *list(): AsyncGenerator<StoredObject> {
    yield* (await this.#load()).list();
  }

  async remove(name: string): Promise<void> {
    return (await this.#load()).remove(name);
  }

  #load(): Promise<S3Objects> {
    return (this.#loaded ??= import("./s3.ts").then(({ S3Objects }) => new S3Objects(this.bucket, this.folder)));
  }
}
