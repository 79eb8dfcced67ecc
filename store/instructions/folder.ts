import { posix } from "node:path";
import { z } from "zod";
import type { Hash } from "../../core/json.ts";
import { namesOf } from "../../core/paths.ts";
import { fromRoot, pathFrom } from "../../core/task/folder.ts";
import { importsIn, type Instruction, withoutComments } from "../../core/task/instructions.ts";
import { clip, oneLine } from "../../core/text.ts";
import { displayPath, toBytePath, type TreeEntry } from "../../core/tree.ts";
import { sha256 } from "../blobs/hash.ts";
import { resolveInTree, subtreeOf } from "../blobs/trees.ts";
import type { Store } from "../store.ts";

/** Only the first of these that a folder has counts. */
const AGENTS_FILES = ["AGENTS.override.md", "AGENTS.md"];
const CLAUDE_FILES = ["CLAUDE.md", ".claude/CLAUDE.md", "CLAUDE.local.md"];
const RULES_FOLDER = ".claude/rules";
const SKILL_FOLDERS = [".agents/skills", ".claude/skills", ".codex/skills"];

const MAX_IMPORT_DEPTH = 5;
const MAX_RULES_DEPTH = 4;
/** Of one folder's files, of its skills, and of one file's imports. */
const MAX_COUNT = 100;
const MAX_FILE_BYTES = 16 * 1024 * 1024;
const MAX_KEPT_LENGTH = 64_000;
const MAX_DESCRIPTION_LENGTH = 1024;

export interface Found extends Instruction {
  /** Of its content. */
  hash: Hash;
  /** For a rule that names its paths. */
  holdsFor?: (path: string) => boolean;
}

export interface Folder {
  /** The names in it that may be folders. */
  children: Set<string>;
  found: Found[];
}

/** What one folder of a snapshot's workspace tells agents. Only the snapshot is read, so no link or import leads out of it. */
export async function readFolder(store: Store, snapshot: Hash, folder: string): Promise<Folder> {
  const files = new Files(store, await store.trees.workspace(snapshot));
  const entries = await files.list(folder);
  const names = new Set(entries.map(({ name }) => displayPath(name)));
  const present = (paths: string[]) =>
    paths.filter((path) => names.has(namesOf(path)[0] ?? "")).map((path) => fromRoot(folder, path));

  const found: Found[] = [];
  for (const path of present(AGENTS_FILES)) if (found.length === 0) await addFile(files, found, { path });
  for (const path of present(CLAUDE_FILES)) await addFile(files, found, { path });
  for (const rules of present([RULES_FOLDER]))
    for (const path of await files.markdownUnder(rules, MAX_RULES_DEPTH)) await addRule(files, found, { path, folder });
  const skills = await skillsIn(files, present(SKILL_FOLDERS));
  if (skills) found.push({ kind: "skills", source: folder, text: skills, hash: sha256(skills) });
  const children = entries.filter(({ type }) => type !== "file").map(({ name }) => displayPath(name));
  return { children: new Set(children), found };
}

interface Addition extends Pick<Found, "holdsFor"> {
  path: string;
  /** What the model is told of the file's place. */
  note?: string;
  depth?: number;
}

/** Adds a file, and after it those that it imports. */
async function addFile(files: Files, found: Found[], { path, note, holdsFor, depth = 0 }: Addition): Promise<void> {
  const file = found.length < MAX_COUNT ? await files.read(path) : undefined;
  if (file === undefined || found.some((other) => other.hash === file.hash && !other.holdsFor)) return;
  const body = AGENTS_FILES.includes(posix.basename(path)) ? file.text : withoutComments(file.text);
  found.push({ kind: "instructions", source: path, text: note ? `${note}\n${body}` : body, hash: file.hash, holdsFor });
  if (depth === MAX_IMPORT_DEPTH) return;
  for (const written of importsIn(body).slice(0, MAX_COUNT)) {
    const target = /^[/~]/.test(written) ? undefined : pathFrom(posix.dirname(path), written);
    if (target && !namesOf(target).includes(".git"))
      await addFile(files, found, { path: target, note: `Imported by ${path}.`, holdsFor, depth: depth + 1 });
  }
}

const RuleFields = z.object({ paths: z.union([z.array(z.string()), z.string().transform(splitGlobs)]) });

/** At the commas that are not in braces. */
function splitGlobs(globs: string): string[] {
  return globs.split(/,(?![^{]*\})/).map((glob) => glob.trim());
}

async function addRule(files: Files, found: Found[], { path, folder }: { path: string; folder: string }) {
  const fields = RuleFields.safeParse(await frontMatter((await files.read(path))?.text));
  const globs = fields.data?.paths.filter(Boolean).slice(0, MAX_COUNT) ?? [];
  if (globs.length === 0) return addFile(files, found, { path });
  const matches = (await import("picomatch")).default(globs, { dot: true });
  const holdsFor = (named: string) => matches(namesOf(named).slice(namesOf(folder).length).join("/"));
  return addFile(files, found, { path, holdsFor });
}

const SkillFields = z.object({
  name: z.string().min(1).optional().catch(undefined),
  description: z.string().regex(/\S/),
  "disable-model-invocation": z.union([z.literal(false), z.literal("false")]).optional(),
});

/** One line for each skill. The model reads the rest when it needs it. */
async function skillsIn(files: Files, folders: string[]): Promise<string> {
  const lines = new Map<string, string>();
  for (const folder of folders) {
    for (const entry of (await files.list(folder)).slice(0, MAX_COUNT)) {
      const path = `${folder}/${displayPath(entry.name)}/SKILL.md`;
      const { data } = SkillFields.safeParse(await frontMatter((await files.read(path))?.text));
      const name = oneLine(data?.name ?? displayPath(entry.name), 64);
      if (data && !lines.has(name))
        lines.set(name, `- ${name} (${path}): ${oneLine(data.description, MAX_DESCRIPTION_LENGTH)}`);
    }
  }
  const intro = "When one fits your work, read its file and follow it. These paths start at the project's root.";
  return lines.size === 0 ? "" : [intro, ...lines.values()].join("\n");
}

/** Other agents accept values that YAML does not, such as one with a colon, so those are tried again in quotes. */
async function frontMatter(text = ""): Promise<unknown> {
  const [, source] = /^---[ \t]*\n([^]*?)\n---[ \t]*(\n|$)/.exec(text) ?? [];
  if (source === undefined) return undefined;
  const { parse } = await import("yaml");
  const quoted = source.replace(
    /^([\w-]+: +| *- +)([^\s"'|>].*)$/gm,
    (_, key: string, value: string) => key + JSON.stringify(value.trim()),
  );
  for (const each of [source, quoted]) {
    try {
      return parse(each, { logLevel: "error" }) as unknown;
    } catch {
      continue;
    }
  }
  return undefined;
}

/** The files of a stored workspace, by path. */
class Files {
  constructor(
    private readonly store: Store,
    private readonly workspace: Hash,
  ) {}

  async list(folder: string): Promise<TreeEntry[]> {
    return this.store.trees.list(subtreeOf(await this.#entry(folder)));
  }

  /** Undefined unless it is a file with some text. */
  async read(path: string): Promise<{ text: string; hash: Hash } | undefined> {
    const entry = await this.#entry(path);
    if (entry?.type !== "file" || entry.size === 0 || entry.size > MAX_FILE_BYTES) return undefined;
    const text = new TextDecoder().decode(await this.store.blobs.read(entry.hash)).replaceAll("\r\n", "\n");
    return /\S/.test(text) && !text.includes("\0")
      ? { text: clip(text, MAX_KEPT_LENGTH), hash: entry.hash }
      : undefined;
  }

  async markdownUnder(folder: string, depth: number): Promise<string[]> {
    const paths: string[] = [];
    let pending = [folder];
    for (; depth > 0 && pending.length > 0; depth--) {
      const deeper: string[] = [];
      for (const parent of pending.slice(0, MAX_COUNT))
        for (const { name, type } of await this.list(parent))
          if (name.endsWith(".md") || type !== "file")
            (name.endsWith(".md") ? paths : deeper).push(`${parent}/${displayPath(name)}`);
      pending = deeper;
    }
    return paths.slice(0, MAX_COUNT);
  }

  #entry(path: string): Promise<TreeEntry | undefined> {
    return resolveInTree(this.store.trees, this.workspace, toBytePath(path));
  }
}
