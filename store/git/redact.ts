import { crc32, inflateSync } from "node:zlib";
import type { Setting, SourcedSetting } from "./config.ts";

const URL_PARTS = /\b([a-z][a-z\d+.-]{0,30}):\/\/(?:([^/\s]*)@)?([^\s?"']*)(\?[^\s"']*?(?=:?(?:[\s"']|$)))?/gi;
const SECRET_NAME = /(token|pass(wd|word|phrase)?|secret|key|auth(orization)?|extraheader)$/;
/** A value that a variable or a command supplies is not in the text. */
const SECRET_ARGUMENT =
  /(^|[\s"'])(--[\w-]*(token|password|passphrase|secret|api-?key)[= ]|[A-Z_]*(TOKEN|PASSWORD|SECRET|_KEY)=|pass:|[Aa]uthorization: )["']?[^\s$"']/;

const LOG_BLOCK = "g".charCodeAt(0);
const BLOCK_HEADER_BYTES = 4;
/** A footer repeats the header. Then come five positions, the last two of them the logs', and a checksum. */
const FOOTER = { logPosition: 24, checksum: 40, bytes: 44 };

/** Takes the login and the query out of every URL. Over HTTP a user's name is often the token; over SSH it is needed. */
export function redactUrls(text: string): string {
  return text.replace(URL_PARTS, (_, scheme: string, login: string | undefined, place: string) => {
    const user = login !== undefined && /ssh/i.test(scheme) ? `${login.split(":")[0]}@` : "";
    return `${scheme}://${user}${place}`;
  });
}

export function hasSecretArgument(command: string): boolean {
  return SECRET_ARGUMENT.test(command);
}

/** For files that can only be shown or hidden whole. What is copied goes by an allow-list instead. */
export function filesWithCredentials(settings: SourcedSetting[]): string[] {
  return [...new Set(settings.filter(holdsCredential).flatMap(({ file }) => file ?? []))];
}

function holdsCredential({ key, value }: Setting): boolean {
  if (/^credential\.(.+\.)?helper$/.test(key)) return value.startsWith("!");
  if (/\.(proxy|gitproxy)$/.test(key)) return value.includes("@");
  const isNamedSo = SECRET_NAME.test(key) && key !== "user.signingkey" && !/^(true|false|)$/.test(value);
  return isNamedSo || hasSecretArgument(value) || [key, value].some((text) => redactUrls(text) !== text);
}

/** A reftable (gitformat-reftable) without its reflogs, if they hold a credential. They are its last section. */
export function redactReftable(table: Buffer): Buffer {
  const headerBytes = table[4] === 2 ? 28 : 24;
  const footerAt = table.length - headerBytes - FOOTER.bytes;
  if (footerAt < headerBytes || table.toString("latin1", 0, 4) !== "REFT") return table;
  const footer = Buffer.from(table.subarray(footerAt));
  const logsAt = Number(footer.readBigUInt64BE(headerBytes + FOOTER.logPosition)) || headerBytes;
  if (table[logsAt] !== LOG_BLOCK || isClean(table.subarray(logsAt, footerAt))) return table;
  const checksumAt = headerBytes + FOOTER.checksum;
  footer.fill(0, headerBytes + FOOTER.logPosition, checksumAt);
  footer.writeUInt32BE(crc32(footer.subarray(0, checksumAt)), checksumAt);
  return Buffer.concat([table.subarray(0, logsAt), footer]);
}

function isClean(logs: Buffer): boolean {
  try {
    for (let at = 0; logs[at] === LOG_BLOCK;) {
      at += BLOCK_HEADER_BYTES;
      // Node's types do not know that `info` changes the result.
      const block = inflateSync(logs.subarray(at), { info: true }) as unknown as Inflated;
      const text = block.buffer.toString("latin1");
      if (redactUrls(text) !== text) return false;
      at += block.engine.bytesWritten;
    }
    return true;
  } catch {
    return false;
  }
}

interface Inflated {
  buffer: Buffer;
  engine: { bytesWritten: number };
}
