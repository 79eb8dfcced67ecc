import { createCipheriv, createDecipheriv, createHmac, randomBytes } from "node:crypto";
import { buffer } from "node:stream/consumers";
import { setTimeout as sleep } from "node:timers/promises";
import { LRUCache } from "lru-cache";
import { ErasedError } from "../../core/run/privacy.ts";
import type { Objects } from "../objects/objects.ts";

const CIPHER = "aes-256-gcm";
/** One half encrypts, and the other makes nonces. */
const KEY_BYTES = 64;
const NONCE_BYTES = 12;
const TAG_BYTES = 16;
/** How long a key is used from the moment it was asked for. Without this, each record would cost a request. */
const KEY_LEASE_MS = 250;
/** No JSON starts like this. What follows the match is the stand-in. */
const SEALED = /^sealed:([0-9a-f]{32}):([^:]*):/;

export function isSealed(text: string): boolean {
  return text.startsWith("sealed:");
}

/** Undefined for a text that is not sealed. */
export function keyIdOf(stored: string | null): string | undefined {
  return /^sealed:([0-9a-f]{32}):/.exec(stored ?? "")?.[1];
}

/**
 * The keys of sensitive content. They lie beside the large blobs, so that no copy of the database holds them. Once
 * `destroy` has resolved, no process can begin to read or write with that key.
 */
export class Keys {
  readonly #leases = new LRUCache<string, Promise<Buffer>>({
    max: 1000,
    ttl: KEY_LEASE_MS,
    ttlResolution: 0,
    ttlAutopurge: true,
    memoMethod: (id) => buffer(this.objects.read(keyName(id))),
  });

  constructor(private readonly objects: Objects) {}

  async create(): Promise<string> {
    const id = randomBytes(16).toString("hex");
    await this.objects.overwrite(keyName(id), randomBytes(KEY_BYTES));
    return id;
  }

  /** The zeros tell an erased key from one that this machine was never given. */
  async destroy(id: string): Promise<void> {
    await this.ring([id]);
    await this.objects.overwrite(keyName(id), Buffer.alloc(KEY_BYTES));
    // Until every process's lease has run out.
    await sleep(KEY_LEASE_MS + 10);
  }

  /** Fetches keys for one piece of work. Do not keep the ring: it does not learn of an erasure. */
  async ring(ids: (string | undefined)[]): Promise<Keyring> {
    const wanted = [...new Set(ids)].filter((id) => id !== undefined);
    const keys = await Promise.all(wanted.map(async (id) => [id, await this.#leases.memo(id)] as const));
    return new Keyring(new Map(keys));
  }

  async isErased(id: string): Promise<boolean> {
    return (await this.ring([id])).isErased(id);
  }

  /** With no key, the text stays as it is. */
  async seal(id: string | undefined, text: string, standIn?: string): Promise<string> {
    return id === undefined ? text : (await this.ring([id])).seal(id, text, standIn);
  }

  async open(stored: string): Promise<string | undefined> {
    return (await this.ring([keyIdOf(stored)])).open(stored);
  }
}

export function keyName(id: string): string {
  if (!/^[0-9a-f]{32}$/.test(id)) throw new Error("That is not the id of a key.");
  return `keys/${id}`;
}

/** Keys that have been fetched. */
export class Keyring {
  constructor(private readonly keys: Map<string, Buffer>) {}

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
    const key = this.keys.get(id);
    if (key === undefined) throw new Error(`The key ${id} is not on this ring.`);
    return key.some(Boolean) ? key : undefined;
  }
}
