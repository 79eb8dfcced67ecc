import type { Message } from "../model/message.ts";
import { clip } from "../text.ts";

// What a project tells its agents: AGENTS.md, CLAUDE.md, rules and skills. The transcript is the only record of which
// of them a model has had, so a fork, a revert and a compaction need no bookkeeping.

/** One file of instructions, or one folder's list of skills. */
export interface Instruction {
  /** The file, or the folder. Both start at the workspace's root. */
  source: string;
  kind: "instructions" | "skills";
  text: string;
}

/** Of a model's window: the most that comes after one turn, and that a compaction keeps. */
export const INSTRUCTIONS_SHARE = 0.1;

const MAX_FILE_LENGTH = 64_000;
const OPENING = "# The project's own ";
const TOO_LONG = "There is no room for this here. Read it yourself before you rely on what it covers.";

function headingOf({ kind, source }: Instruction): string {
  return `${OPENING}${kind} (${source})\n`;
}

/** Each under its heading, in about `room` characters. What does not fit is still named. */
export function instructionTexts(instructions: Instruction[], room: number): string[] {
  return instructions.map((each) => {
    const text = room < Math.min(each.text.length, 500) ? TOO_LONG : clip(each.text, Math.min(MAX_FILE_LENGTH, room));
    room -= text.length;
    return headingOf(each) + text;
  });
}

export function isInstruction(message: Message): boolean {
  return message.role === "user" && message.text.startsWith(OPENING);
}

export function hasInstruction(messages: Message[], instruction: Instruction): boolean {
  const heading = headingOf(instruction);
  return messages.some((message) =>
    message.role === "system"
      ? message.text.includes(heading)
      : message.role === "user" && message.text.startsWith(heading),
  );
}

// Markdown.

const FENCE = /^[ \t>]*(?<fence>`{3,}|~{3,})(?![^\n]*`).*$[^]*?(?:^[ \t>]*\k<fence>[`~]*[ \t]*$|(?![^]))/.source;
const SPAN = /(?<!`)(?<ticks>`{1,8})(?!`)(?:(?!\n\s*\n)[^])*?(?<!`)\k<ticks>(?!`)/.source;
const CODE_OR_COMMENT = new RegExp(`${FENCE}|${SPAN}|<!--[^]*?(?:-->|(?![^]))`, "gm");
const FENCE_OR_BLOCK_COMMENT = new RegExp(`${FENCE}|^ {0,3}<!--[^]*?(?:-->[ \\t]*\\n?|(?![^]))`, "gm");

/** The paths of a file's `@` imports, as they are written. */
export function importsIn(markdown: string): string[] {
  const prose = markdown.replace(CODE_OR_COMMENT, " ");
  const written = [...prose.matchAll(/(?<=^|[\s(*])@((?:\\ |[^\s#])+)/g)].map(([, path = ""]) => path);
  return [...new Set(written.map((path) => path.replaceAll("\\ ", " ").replace(/[.,;:!?)*]{1,8}$/, "")))];
}

/** A comment on lines of its own is for the file's maintainers. */
export function withoutComments(markdown: string): string {
  return markdown.replace(FENCE_OR_BLOCK_COMMENT, (found, fence?: string) => (fence ? found : ""));
}
