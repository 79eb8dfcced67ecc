import type { PathLike } from "node:fs";

export interface StoredObject {
  name: string;
  size: number;
}

/** Where one store keeps what is not in Postgres: a directory or a bucket. A write is durable once it has resolved. */
export interface Objects {
  /** For messages. */
  readonly location: string;
  /** Stores a local file, and may move it to do so. */
  adopt(name: string, path: string): Promise<void>;
  /** Leaves no earlier content under this name, as far as the medium allows. */
  overwrite(name: string, content: Buffer): Promise<void>;
  /** Throws `MissingObjectError` if there is none. */
  read(name: string): AsyncIterable<Buffer>;
  /** Makes a new file, sharing its blocks if the file system can. Only where objects are files. */
  cloneTo?(name: string, path: PathLike): Promise<void>;
  has(name: string): Promise<boolean>;
  list(): AsyncIterable<StoredObject>;
  remove(name: string): Promise<void>;
}

/**
 * The store failed, and not the work that used it. So this is no `DroverError`, which a step may hand to the agent as
 * its outcome.
 */
export class BlobStoreError extends Error {
  override name = "BlobStoreError";
}

/** The bucket is down, or turns Drover away. Steps wait until it is back. */
export class BucketError extends BlobStoreError {
  override name = "BucketError";
}

export class MissingObjectError extends BlobStoreError {
  override name = "MissingObjectError";

  constructor({ location }: Pick<Objects, "location">, name: string) {
    super(
      `${location} lacks ${name}. All who share a database must have the same DROVER_BLOBS. If they do, restore it ` +
        "from a backup.",
    );
  }
}
