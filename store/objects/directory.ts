import { constants, createReadStream, existsSync, type PathLike, statSync } from "node:fs";
import { copyFile, mkdir, open, readdir, rename, rm, writeFile } from "node:fs/promises";
import { dirname, join } from "node:path";
import { errorCode } from "../../core/errors.ts";
import { MissingObjectError, type Objects, type StoredObject } from "./types.ts";

export const CHUNK_BYTES = 1024 * 1024;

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
