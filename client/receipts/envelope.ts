import { createPublicKey, type KeyObject, sign, verify } from "node:crypto";
import { z } from "zod";
import { RefusedError } from "../../core/errors.ts";
import { keyId } from "./keys.ts";

const PAYLOAD_TYPE = "application/vnd.in-toto+json";

const Base64 = z.string().transform((text) => Buffer.from(text, "base64"));
const Envelope = z.object({ payload: Base64, signatures: z.tuple([z.object({ keyid: z.string(), sig: Base64 })]) });

/** A DSSE envelope. It has no final newline, which a shell or a library could drop without a word. */
export function signEnvelope(payload: Buffer, privateKey: KeyObject): string {
  return serialize(payload, keyId(createPublicKey(privateKey)), sign(null, signedBytes(payload), privateKey));
}

/** Gives the payload, if the file is byte for byte what the key's holder wrote. */
export function openEnvelope(file: Buffer, publicKey: KeyObject): Buffer {
  const { payload, signatures } = parse(file);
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

function parse(file: Buffer): z.infer<typeof Envelope> {
  try {
    return Envelope.parse(JSON.parse(file.toString()));
  } catch (cause) {
    throw new RefusedError("This is not a receipt, or it is damaged. `drover receipt RUN` makes one.", { cause });
  }
}

function serialize(payload: Buffer, keyid: string, signature: Buffer): string {
  const signatures = [{ keyid, sig: signature.toString("base64") }];
  return JSON.stringify({ payloadType: PAYLOAD_TYPE, payload: payload.toString("base64"), signatures });
}

/** DSSE's pre-authentication encoding. */
function signedBytes(payload: Buffer): Buffer {
  return Buffer.concat([Buffer.from(`DSSEv1 ${PAYLOAD_TYPE.length} ${PAYLOAD_TYPE} ${payload.length} `), payload]);
}
