const SOURCE_SIZE_OFFSET = 12;
const HEADER_BYTES = 16;
const IS_REFERENCED = 0x80;

/** The header of a marshalled string that begins with a slash: a type, and a length of one byte or of four. */
// oxlint-disable-next-line no-control-regex
const PATH_HEADER = /[zZ\xfa\xda][^](?=\/)|[aAut\xe1\xc1\xf5\xf4][^]{2}\0\0(?=\/)/g;

/**
 * Replaces the paths in a `.pyc` file, one character for each byte. Python trusts such a file while its source keeps
 * its time and size, so one that was left alone would go on naming the directory where it was compiled.
 */
export function rewriteBytecode(bytes: string, replace: (path: string) => string): string {
  const parts: string[] = [];
  let copied = HEADER_BYTES;
  let sourceGrowth = 0;
  for (const { 0: header, index } of bytes.matchAll(PATH_HEADER)) {
    const start = index + header.length;
    const path = bytes.slice(start, start + header.charCodeAt(1) + (header.charCodeAt(2) || 0) * 256);
    const replaced = index < copied || path.includes("\0") ? path : replace(path);
    if (replaced === path) continue;
    parts.push(bytes.slice(copied, index), marshal(replaced, header.charCodeAt(0)));
    copied = start + path.length;
    // Any path but the module's own name stands in its source too. If this count is off, Python compiles again.
    if (!path.endsWith(".py")) sourceGrowth += replaced.length - path.length;
  }
  if (parts.length === 0) return bytes;
  const header = Buffer.from(bytes.slice(0, HEADER_BYTES), "latin1");
  header.writeUInt32LE((header.readUInt32LE(SOURCE_SIZE_OFFSET) + sourceGrowth) >>> 0, SOURCE_SIZE_OFFSET);
  return [header.toString("latin1"), ...parts, bytes.slice(copied)].join("");
}

/** In the form that Python itself would choose for this text. */
function marshal(text: string, oldType: number): string {
  const isInterned = "ZAt".includes(String.fromCharCode(oldType & ~IS_REFERENCED));
  const isAscii = !/[\x80-\xff]/.test(text);
  const isShort = isAscii && text.length < 256;
  const type = (isShort ? "zZ" : isAscii ? "aA" : "ut").charCodeAt(isInterned ? 1 : 0) | (oldType & IS_REFERENCED);
  const length = isShort ? [text.length] : [text.length & 0xff, text.length >> 8, 0, 0];
  return String.fromCharCode(type, ...length) + text;
}
