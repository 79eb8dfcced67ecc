import { posix } from "node:path";
import type { Hash } from "../../core/json.ts";
import type { BytePath, FileEntry } from "../../core/tree.ts";
import type { Blobs } from "../blobs/blobs.ts";
import type { LeafEntry } from "../blobs/trees.ts";
import type { Store } from "../store.ts";
import { parseGitFile } from "./git.ts";

const HEADER_BYTES = 12;
const STAT_BYTES = 40;
const EXTENDED_FLAG = 0x40;
const POINTER = /^version https:\/\/git-lfs\.github\.com\/spec\/v1\r?\noid sha256:([\da-f]{64})\r?\nsize \d+\r?\n$/;
const POINTER_BYTES = { least: 126, most: 150 };

/** A git directory inside a snapshot, read in place: the user's own has moved on since, and git may be missing. */
export class StoredRepository {
  private constructor(
    private readonly store: Store,
    private readonly tree: Hash,
    readonly path: BytePath,
  ) {}

  /** The repository of the folder at `prefix`, if its `.git` is one, or leads to one inside `root` by no link. */
  static async at(store: Store, root: Hash, prefix: BytePath): Promise<StoredRepository | undefined> {
    const named = parseGitFile(await readStoredFile(store, root, `${prefix}.git`)) ?? ".git";
    if (posix.isAbsolute(named) || posix.normalize(named) !== named.replace(/^\.\//, "")) return undefined;
    const path = posix.join(prefix, named);
    const entry = await store.trees.lookup(root, path);
    return entry?.type === "directory" ? new StoredRepository(store, entry.hash, path) : undefined;
  }

  read(path: BytePath): Promise<string> {
    return readStoredFile(this.store, this.tree, path);
  }

  async head(): Promise<string | undefined> {
    const head = (await this.read("HEAD")).trimEnd();
    const ref = /^ref: (.+)/.exec(head)?.[1];
    const packed = async () => (await this.read("packed-refs")).split("\n").find((line) => line.endsWith(` ${ref}`));
    const named = ref === undefined ? head : (await this.read(ref)) || (await packed());
    return /^[0-9a-f]{40,64}/.exec(named ?? "")?.[0];
  }

  async trackedPaths(): Promise<BytePath[]> {
    const idBytes = /^\s*objectformat\s*=\s*sha256/im.test(await this.read("config")) ? 32 : 20;
    const paths: BytePath[][] = [];
    for (const entry of await this.store.trees.list(this.tree)) {
      if (entry.type !== "file" || !/^(index$|sharedindex\.)/.test(entry.name)) continue;
      paths.push(parseIndex(await this.store.blobs.read(entry.hash), idBytes));
    }
    return paths.flat();
  }
}

/** In bytes. Anything but a regular file reads as empty. */
export async function readStoredFile(store: Store, tree: Hash, path: BytePath): Promise<string> {
  const entry = await store.trees.lookup(tree, path);
  return entry?.type === "file" ? (await store.blobs.read(entry.hash)).toString("latin1") : "";
}

/** The paths in an index of version 2, 3 or 4 (gitformat-index). A damaged one gives those that can be read. */
function parseIndex(index: Buffer, idBytes: number): BytePath[] {
  if (index.length < HEADER_BYTES || index.toString("latin1", 0, 4) !== "DIRC") return [];
  const sharesPrefixes = index.readUInt32BE(4) === 4;
  const paths: BytePath[] = [];
  for (let start = HEADER_BYTES; paths.length < index.readUInt32BE(8);) {
    const flags = start + STAT_BYTES + idBytes;
    let at = flags + ((index[flags] ?? 0) & EXTENDED_FLAG ? 4 : 2);
    let prefix = "";
    if (sharesPrefixes) {
      let dropped = -1;
      for (let byte = 0x80; byte & 0x80;) {
        byte = index[at++] ?? 0;
        dropped = (dropped + 1) * 0x80 + (byte & 0x7f);
      }
      const previous = paths.at(-1) ?? "";
      prefix = previous.slice(0, previous.length - dropped);
    }
    const end = index.indexOf(0, at);
    if (end === -1) break;
    paths.push(prefix + index.toString("latin1", at, end));
    start = sharesPrefixes ? end + 1 : start + ((end - start + 8) & ~7);
  }
  return paths;
}

/** The hash of the content that a file stands for, if it is an LFS pointer. LFS names content as the store does. */
export async function pointedHash(blobs: Blobs, entry: LeafEntry | undefined): Promise<string | undefined> {
  if (entry?.type !== "file" || entry.size < POINTER_BYTES.least || entry.size > POINTER_BYTES.most) return undefined;
  return pointedIn((await blobs.read(entry.hash)).toString("latin1"));
}

export function pointedIn(text: string): string | undefined {
  return POINTER.exec(text)?.[1];
}

export function pointerTo({ hash, size }: FileEntry): Buffer {
  return Buffer.from(
    size === 0 ? "" : `version https://git-lfs.github.com/spec/v1\noid sha256:${hash}\nsize ${size}\n`,
  );
}
