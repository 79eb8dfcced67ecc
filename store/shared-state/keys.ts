import { createCipheriv, createDecipheriv, createHmac, randomBytes } from "node:crypto";
import { readFileSync } from "node:fs";
import { mkdir, open, writeFile } from "node:fs/promises";
import { join } from "node:path";
import { errorCode, RefusedError } from "../../core/errors.ts";
import { ErasedError } from "../../core/shared-state-privacy.ts";

const CIPHER = "aes-256-gcm";
/** One half encrypts, and the other makes nonces. */
const KEY_BYTES = 64;
const NONCE_BYTES = 12;
const TAG_BYTES = 16;
/** No JSON starts like this. What follows the match is the stand-in. */
const SEALED = /^sealed:([0-9a-f]{32}):([^:]*):/;

export function isSealed(text: string): boolean {
  return text.startsWith("sealed:");
}

/**
 * The keys of sensitive content, one file each, so that no copy of the database holds them. A key is read at every
 * use and never cached: once it is destroyed, no running process can decrypt with it.
 */
export class Keys {
  constructor(private readonly directory: string) {}

  async create(): Promise<string> {
    const id = randomBytes(16).toString("hex");
    await mkdir(this.directory, { recursive: true, mode: 0o700 });
    await writeFile(join(this.directory, id), randomBytes(KEY_BYTES), { mode: 0o600, flush: true });
    for (const path of [this.directory, join(this.directory, "..")]) {
      await using folder = await open(path);
      await folder.sync();
    }
    return id;
  }

  /** Overwrites it in place. The zeros tell an erased key from one that this machine was never given. */
  async destroy(id: string): Promise<void> {
    this.#load(id);
    await writeFile(join(this.directory, id), Buffer.alloc(KEY_BYTES), { flag: "r+", flush: true });
  }

  isErased(id: string): boolean {
    return this.#load(id) === undefined;
  }

  /**
   * Equal texts seal alike, which content addressing needs. `standIn` is stored in the open, and is what `open` gives
   * after erasure.
   */
  seal(id: string, text: string, standIn = ""): string {
    const key = this.#load(id);
    if (key === undefined) throw new ErasedError();
    const nonce = createHmac("sha256", key.subarray(32)).update(text).digest().subarray(0, NONCE_BYTES);
    const cipher = createCipheriv(CIPHER, key.subarray(0, 32), nonce);
    const body = Buffer.concat([nonce, cipher.update(text), cipher.final(), cipher.getAuthTag()]);
    return `sealed:${id}:${body.toString("base64")}:${standIn}`;
  }

  /** Text that is not sealed comes back as it is. Undefined: it is erased, and has no stand-in. */
  open(stored: string): string | undefined {
    const [header, id = "", data = ""] = SEALED.exec(stored) ?? [];
    if (header === undefined) return stored;
    const key = this.#load(id);
    if (key === undefined) return stored.slice(header.length) || undefined;
    const body = Buffer.from(data, "base64");
    const decipher = createDecipheriv(CIPHER, key.subarray(0, 32), body.subarray(0, NONCE_BYTES));
    decipher.setAuthTag(body.subarray(-TAG_BYTES));
    return Buffer.concat([decipher.update(body.subarray(NONCE_BYTES, -TAG_BYTES)), decipher.final()]).toString();
  }

  #load(id: string): Buffer | undefined {
    if (!/^[0-9a-f]{32}$/.test(id)) throw new Error("That is not the id of a key.");
    try {
      const key = readFileSync(join(this.directory, id));
      return key.some(Boolean) ? key : undefined;
    } catch (cause) {
      if (errorCode(cause) !== "ENOENT") throw cause;
      throw new RefusedError(
        `The key ${id} is not in ${this.directory}. All who share a database must share DROVER_BLOBS too.`,
        { cause },
      );
    }
  }
}
