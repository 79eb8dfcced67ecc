import { constants, createReadStream, existsSync, type PathLike, statSync } from "node:fs";
import { copyFile, mkdir, open, readdir, rename, rm, writeFile } from "node:fs/promises";
import { dirname, join } from "node:path";
import { errorCode } from "../../core/errors.ts";

export const CHUNK_BYTES = 1024 * 1024;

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
  /** Does nothing if there is none. */
  remove(name: string): Promise<void>;
  /** Only where a writer that is killed leaves parts that `list` does not show. */
  abortUploads?(isDead: (upload: { name: string; ageMs: number }) => boolean): Promise<void>;
}

/**
 * The store failed, and not the work that used it. So this is no `DroverError`, which a step may hand to the agent as
 * its outcome.
 */
export class BlobStoreError extends Error {
  override name = "BlobStoreError";
}

/** The bucket is down, and steps wait until it is back. Or it turns Drover away, which waiting does not cure. */
export class BucketError extends BlobStoreError {
  override name = "BucketError";

  constructor(
    message: string,
    readonly isRefusal: boolean,
  ) {
    super(message);
  }
}

export class MissingObjectError extends BlobStoreError {
  override name = "MissingObjectError";

  constructor({ location }: Pick<Objects, "location">, name: string) {
    super(`${location} lacks ${name}. Put it back from a backup.`);
  }
}

export class DirectoryObjects implements Objects {
  constructor(readonly location: string) {}

  adopt(name: string, path: string): Promise<void> {
    return this.#durably(name, async (target) => {
      await syncPath(path);
      await rename(path, target);
    });
  }

  /** In place, so that the blocks that held the old content are written over. */
  overwrite(name: string, content: Buffer): Promise<void> {
    return this.#durably(name, (target) =>
      writeFile(target, content, { flag: existsSync(target) ? "r+" : "w", mode: 0o600, flush: true }),
    );
  }

  async *read(name: string): AsyncGenerator<Buffer> {
    try {
      yield* createReadStream(join(this.location, name), { highWaterMark: CHUNK_BYTES }) as AsyncIterable<Buffer>;
    } catch (error) {
      throw errorCode(error) === "ENOENT" ? new MissingObjectError(this, name) : error;
    }
  }

  async cloneTo(name: string, path: PathLike): Promise<void> {
    if (!(await this.has(name))) throw new MissingObjectError(this, name);
    await copyFile(join(this.location, name), path, constants.COPYFILE_EXCL | constants.COPYFILE_FICLONE);
  }

  has(name: string): Promise<boolean> {
    return Promise.resolve(existsSync(join(this.location, name)));
  }

  async *list(): AsyncGenerator<StoredObject> {
    for (const folder of existsSync(this.location) ? await readdir(this.location, { withFileTypes: true }) : []) {
      for (const file of folder.isDirectory() ? await readdir(join(this.location, folder.name)) : []) {
        const name = `${folder.name}/${file}`;
        const stats = statSync(join(this.location, name), { throwIfNoEntry: false });
        if (stats) yield { name, size: stats.size };
      }
    }
  }

  remove(name: string): Promise<void> {
    return rm(join(this.location, name), { force: true });
  }

  /** A name is a folder and a file. */
  async #durably(name: string, write: (target: string) => Promise<void>): Promise<void> {
    const target = join(this.location, name);
    if (await mkdir(dirname(target), { recursive: true, mode: 0o700 }))
      await Promise.all([syncPath(this.location), syncPath(dirname(this.location))]);
    await write(target);
    await syncPath(dirname(target));
  }
}

export async function syncPath(path: string): Promise<void> {
  await using file = await open(path);
  await file.sync();
}
