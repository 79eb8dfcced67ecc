import { createPrivateKey, createPublicKey, generateKeyPairSync, type KeyObject, randomUUID } from "node:crypto";
import { existsSync, linkSync, readFileSync, rmSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import { errorCode, RefusedError, UsageError } from "../../core/errors.ts";
import { sha256 } from "../../store/blobs/hash.ts";
import { prepareHome } from "../stack/home.ts";

function keyPath(home: string): string {
  return join(home, "receipt-key.pem");
}

/** Made on first use. */
export function signingKey(home: string): KeyObject {
  const path = keyPath(home);
  if (!existsSync(path)) createKey(home);
  try {
    return createPrivateKey(readFileSync(path));
  } catch (cause) {
    throw new UsageError(`${path} is not a private key. Restore it, or remove it to have a new one made.`, { cause });
  }
}

function createKey(home: string): void {
  prepareHome(home);
  const draft = `${keyPath(home)}.${randomUUID()}`;
  const pem = generateKeyPairSync("ed25519").privateKey.export({ type: "pkcs8", format: "pem" });
  try {
    writeFileSync(draft, pem, { mode: 0o600, flush: true });
    // Unlike a rename, a link cannot replace a key that another process has just made and signed with.
    linkSync(draft, keyPath(home));
  } catch (error) {
    if (errorCode(error) !== "EEXIST") throw error;
  } finally {
    rmSync(draft, { force: true });
  }
}

/** `pem`, or else this home's own key. */
export function trustedKey(pem: string | Buffer | undefined, home: string): KeyObject {
  if (pem === undefined) {
    if (existsSync(keyPath(home))) return createPublicKey(signingKey(home));
    throw new RefusedError(
      "There is no key to trust: this home has never signed a receipt. Have the signer send you what `drover key` " +
        "prints, and name that file with --key.",
    );
  }
  const wrong = "The key is not an Ed25519 key in PEM form. `drover key` prints the signer's.";
  let key: KeyObject;
  try {
    key = createPublicKey(pem);
  } catch (cause) {
    throw new UsageError(wrong, { cause });
  }
  if (key.asymmetricKeyType !== "ed25519") throw new UsageError(wrong);
  return key;
}

export function keyId(publicKey: KeyObject): string {
  return sha256(publicKey.export({ type: "spki", format: "der" }));
}
