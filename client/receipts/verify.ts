import { createPublicKey } from "node:crypto";
import { RefusedError } from "../../core/errors.ts";
import { Statement } from "../../core/gate/receipt.ts";
import { parseJson } from "../../core/json.ts";
import { sha256 } from "../../store/blobs/hash.ts";
import { readSettings } from "../../store/settings/settings.ts";
import type { ConnectOptions } from "../context.ts";
import type { Rerun } from "./rerun.ts";
import { keyId, openEnvelope, signingKey, trustedKey } from "./signing.ts";

export interface VerifyOptions extends ConnectOptions {
  /** The signer's public key, as PEM. Default: this home's own. */
  key?: string | Buffer;
  /** A folder that must hold the receipt's files, and on which its checks are run again. Only this needs the stack. */
  rerun?: string;
}

export interface Verification {
  /** The run passed the gate and, with `rerun`, the folder holds its files and passes the repeated checks. */
  passed: boolean;
  keyId: string;
  statement: Statement;
  rerun?: Rerun;
}

/** Throws `RefusedError` unless the receipt is, byte for byte, what the trusted key signed. */
export async function verifyReceipt(receipt: string | Buffer, options: VerifyOptions = {}): Promise<Verification> {
  const key = trustedKey(options.key, readSettings(options.env ?? process.env).home);
  const statement = Statement.safeParse(parseJson(openEnvelope(Buffer.from(receipt), key).toString())).data;
  if (!statement)
    throw new RefusedError("The signature holds, but this is no receipt that this release can read. Upgrade Drover.");
  const verification = { passed: statement.predicate.passed, keyId: keyId(key), statement };
  if (options.rerun === undefined || !verification.passed) return verification;
  const request = { statement, directory: options.rerun, receiptHash: sha256(receipt) };
  const rerun = await (await import("./rerun.ts")).rerunReceipt(request, options);
  return { ...verification, passed: rerun.passed, rerun };
}

/** The PEM with which others verify this home's receipts. */
export function publicKey({ env = process.env }: Pick<ConnectOptions, "env"> = {}): string {
  return String(createPublicKey(signingKey(readSettings(env).home)).export({ type: "spki", format: "pem" }));
}
