import { crc32, inflateSync } from "node:zlib";
import { redactUrls } from "./redact.ts";

const LOG_BLOCK = "g".charCodeAt(0);
const BLOCK_HEADER_BYTES = 4;
/** A footer repeats the header. Then come five positions, the last two of them the logs', and a checksum. */
const FOOTER = { logPosition: 24, checksum: 40, bytes: 44 };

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
