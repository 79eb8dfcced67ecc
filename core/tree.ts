import { z } from "zod";
import { Hash } from "./json.ts";

/**
 * A file name or path as the kernel has it, one character for each byte (latin1), so that names which are not UTF-8
 * survive. `displayPath` gives the text that a person reads.
 */
export type BytePath = string;

const common = { name: z.string(), mode: z.number(), mtimeMicros: z.number() };

export const TreeEntry = z.discriminatedUnion("type", [
  z.object({ type: z.literal("file"), ...common, hash: Hash, size: z.number() }),
  z.object({ type: z.literal("directory"), ...common, hash: Hash }),
  z.object({ type: z.literal("link"), ...common, target: z.string() }),
]);
export type TreeEntry = z.infer<typeof TreeEntry>;
export type FileEntry = Extract<TreeEntry, { type: "file" }>;
export type DirectoryEntry = Extract<TreeEntry, { type: "directory" }>;

/** One directory, sorted by name. The hash of its JSON names the whole tree below it. */
export const TreeNode = z.array(TreeEntry);

/** The top of every snapshot. `git` is there only when the repository lies outside the workspace (a linked worktree). */
export type SnapshotRoot = "workspace" | "home" | "git";

export function isSnapshotRoot(name: string): name is SnapshotRoot {
  return ["workspace", "home", "git"].includes(name);
}

/** A path whose entry differs between two trees. A side that lacks it is undefined. */
export interface TreeChange {
  path: BytePath;
  before: TreeEntry | undefined;
  after: TreeEntry | undefined;
}

export function joinPath(parent: BytePath, name: BytePath): BytePath {
  return parent === "" ? name : `${parent}/${name}`;
}

export function pathBytes(path: BytePath): Buffer {
  return Buffer.from(path, "latin1");
}

export function toBytePath(text: string): BytePath {
  return Buffer.from(text).toString("latin1");
}

export function displayPath(path: BytePath): string {
  return pathBytes(path).toString();
}

/** Whether two entries are the same but for their times. Directories are compared by mode alone. */
export function sameContent(a: TreeEntry | undefined, b: TreeEntry | undefined): boolean {
  if (a === undefined || b === undefined) return a === b;
  if (a.type === "link" && b.type === "link") return a.target === b.target;
  if (a.type === "file" && b.type === "file") return a.hash === b.hash && a.mode === b.mode;
  return a.type === b.type && a.mode === b.mode;
}

/** Stands for something that is there but has not been read. No link is empty, so it equals no real entry. */
export function unreadEntry(name: BytePath): TreeEntry {
  return { type: "link", name, mode: 0, mtimeMicros: 0, target: "" };
}
