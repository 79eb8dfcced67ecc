import { createCipheriv, createDecipheriv, randomBytes } from "node:crypto";
import { fsyncSync, mkdirSync } from "node:fs";
import { dirname } from "node:path";
import { z } from "zod";
import { orUndefined } from "../../../../../core/errors.ts";
import { readJson, withFile } from "../../../../files.ts";
import { replaceJson } from "../../../home.ts";

const CIPHER = "aes-256-gcm";
const [NONCE_BYTES, TAG_BYTES] = [12, 16];

const KeyFile = z.object({ key: z.base64(), createdAtMs: z.number() });
const Header = z.tuple([z.string(), z.number()]);

/** What a sealed value says of itself. */
export interface Seal {
  /** The one place where it counts. */
  label: string;
  atMs: number;
  /** The same in every copy. */
  id: string;
}

export class Key {
  readonly createdAtMs: number;
  readonly #key: Buffer;

  /** Makes the file if there is none. */
  constructor(path: string) {
    let file = readJson(path, KeyFile);
    if (file === undefined) {
      mkdirSync(dirname(path), { recursive: true, mode: 0o700 });
      replaceJson(path, (file = { key: randomBytes(32).toString("base64"), createdAtMs: Date.now() }));
      withFile(path, "r", fsyncSync);
    }
    this.#key = Buffer.from(file.key, "base64");
    this.createdAtMs = file.createdAtMs;
  }

  seal(label: string, content: Uint8Array): Buffer {
    const nonce = randomBytes(NONCE_BYTES);
    const cipher = createCipheriv(CIPHER, this.#key, nonce);
    const parts = [cipher.update(`${JSON.stringify([label, Date.now()])}\n`), cipher.update(content), cipher.final()];
    return Buffer.concat([nonce, ...parts, cipher.getAuthTag()]);
  }

  /** Undefined for whatever this key did not seal. */
  open(sealed: Buffer): (Seal & { content: Buffer }) | undefined {
    return orUndefined(() => {
      const nonce = sealed.subarray(0, NONCE_BYTES);
      const cipher = createDecipheriv(CIPHER, this.#key, nonce, { authTagLength: TAG_BYTES });
      cipher.setAuthTag(sealed.subarray(-TAG_BYTES));
      const plain = Buffer.concat([cipher.update(sealed.subarray(NONCE_BYTES, -TAG_BYTES)), cipher.final()]);
      const end = plain.indexOf("\n");
      const [label, atMs] = Header.parse(JSON.parse(plain.toString("utf8", 0, end)));
      return { label, atMs, id: nonce.toString("hex"), content: plain.subarray(end + 1) };
    });
  }
}
