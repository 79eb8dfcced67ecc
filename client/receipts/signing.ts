import {
  createPrivateKey,
  createPublicKey,
  generateKeyPairSync,
  type KeyObject,
  randomUUID,
  sign,
  verify,
} from "node:crypto";
import { existsSync, linkSync, readFileSync, rmSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import { z } from "zod";
import { orUndefined, RefusedError, unlessCode, UsageError } from "../../core/errors.ts";
import { parseJson } from "../../core/json.ts";
import { sha256 } from "../../store/blobs/hash.ts";
import { prepareHome } from "../stack/home.ts";

const PAYLOAD_TYPE = "application/vnd.in-toto+json";

const Base64 = z.string().transform((text) => Buffer.from(text, "base64"));
const Envelope = z.object({ payload: Base64, signatures: z.tuple([z.object({ keyid: z.string(), sig: Base64 })]) });

/** A DSSE envelope. It has no final newline, which a shell or a library could drop without a word. */
export function signEnvelope(payload: Buffer, privateKey: KeyObject): string {
  return serialize(payload, keyId(createPublicKey(privateKey)), sign(null, signedBytes(payload), privateKey));
}

/** Gives the payload, if the file is byte for byte what the key's holder wrote. */
export function openEnvelope(file: Buffer, publicKey: KeyObject): Buffer {
  const envelope = Envelope.safeParse(parseJson(file.toString())).data;
  if (!envelope) throw new RefusedError("This is not a receipt, or it is damaged. `drover receipt RUN` makes one.");
  const { payload, signatures } = envelope;
  const [{ keyid, sig }] = signatures;
  const trustedId = keyId(publicKey);
  if (!verify(null, signedBytes(payload), publicKey, sig)) {
    throw new RefusedError(
      keyid === trustedId
        ? "The receipt was changed after it was signed."
        : `The receipt is not signed by the trusted key (${trustedId.slice(0, 16)}). Name its signer's key with --key.`,
    );
  }
  // The signature covers only the payload. JSON and base64 can spell the same envelope in many ways.
  if (!file.equals(Buffer.from(serialize(payload, trustedId, sig)))) {
    throw new RefusedError(
      "The receipt was changed after it was signed, if only by a formatter or an added newline. Get the original.",
    );
  }
  return payload;
}

function serialize(payload: Buffer, keyid: string, signature: Buffer): string {
  const signatures = [{ keyid, sig: signature.toString("base64") }];
  return JSON.stringify({ payloadType: PAYLOAD_TYPE, payload: payload.toString("base64"), signatures });
}

/** DSSE's pre-authentication encoding. */
function signedBytes(payload: Buffer): Buffer {
  return Buffer.concat([Buffer.from(`DSSEv1 ${PAYLOAD_TYPE.length} ${PAYLOAD_TYPE} ${payload.length} `), payload]);
}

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
    unlessCode(["EEXIST"], () => linkSync(draft, keyPath(home)));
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
  const key = orUndefined(() => createPublicKey(pem));
  if (key?.asymmetricKeyType === "ed25519") return key;
  throw new UsageError("The key is not an Ed25519 key in PEM form. `drover key` prints the signer's.");
}

export function keyId(publicKey: KeyObject): string {
  return sha256(publicKey.export({ type: "spki", format: "der" }));
}
