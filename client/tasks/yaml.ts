import { type Document, type ErrorCode, LineCounter, parseDocument, visit } from "yaml";
import { errorMessage, UsageError } from "../../core/errors.ts";
import { oneLine } from "../../core/text.ts";

const CURES: Partial<Record<ErrorCode, string>> = {
  BLOCK_AS_IMPLICIT_KEY: 'Put text that holds ": " in quotes.',
  MULTIPLE_DOCS: "A file holds one task or script: remove the --- between them.",
};

/** All of a file that was copied from a page with its Markdown fence. */
const FENCED = /^(\s*)(`{3,}|~{3,})[\w-]*[ \t]*(\r?\n.*\n)\2\s*$/s;
/** What stands before a line's value: its indentation, dashes and key. */
const LINE_START = /^(?:[ \u00a0]|-(?=[ \u00a0]))*(?:"?[\w.-]+"?:[ \u00a0]*)?/gm;
/** Of plain text, in which YAML has taken a no-break space for a letter, and so missed the syntax beside it. */
const MISREAD_SPACE = /^(-|[\w.-]+:)?\u00a0/;
const FOREIGN_COMMENT = /^(\/\/\s|\/\*\s|(\d+|true|false)\s+\/\/)/;
const SPACE_CURE = "There is a no-break space. Type a plain space in its place.";
const COMMENT_CURE = "A comment starts with # here, also in JSON, and not with // or /*.";

/** JSON is YAML, so one parser gives both the same messages. `source` names the file in them. */
export function parseYaml(saved: string, source: string): unknown {
  // YAML ends a line at a lone CR and this parser does not, so a first comment would swallow the file.
  const unfenced = saved.replace(/\r(?!\n)/g, "\n").replace(FENCED, "$1$3");
  // Pages indent with no-break spaces. In a file that is sound as it stands, they are part of its text.
  const text = hasMisreadSpace(unfenced)
    ? unfenced.replace(LINE_START, (start) => start.replaceAll("\u00a0", " "))
    : unfenced;
  const lineCounter = new LineCounter();
  const document = parseDocument(text, { merge: true, lineCounter });
  const [problem] = [...document.errors, ...document.warnings];
  if (problem) {
    const cause = problem.message.replace("; please use YAML.parseAllDocuments()", "");
    const cure = pastedIn(text, problem.linePos?.[0].line ?? 1) ?? CURES[problem.code] ?? "";
    throw new UsageError(`${source} is not valid YAML or JSON. ${cause.trimEnd()}\n${cure}`.trim());
  }
  const [pitfall] = pitfallsIn(document, text);
  if (pitfall) throw new UsageError(`${source}, line ${lineCounter.linePos(pitfall.offset).line}: ${pitfall.message}`);
  try {
    return document.toJS();
  } catch (cause) {
    throw new UsageError(`${source} cannot be read: ${errorMessage(cause)}.`, { cause });
  }
}

function hasMisreadSpace(text: string): boolean {
  if (!text.includes("\u00a0")) return false;
  const document = parseDocument(text);
  let isFound = document.errors.length > 0;
  visit(document, {
    Scalar(_, { type, source = "" }) {
      isFound ||= type === "PLAIN" && MISREAD_SPACE.test(source);
    },
  });
  return isFound;
}

/** What comes along from a page or another language, and gives errors that point at a line beside it. */
function pastedIn(text: string, errorLine: number): string | undefined {
  if (/^(```|~~~)/m.test(text)) return "Remove the ``` lines, and all that is not between them.";
  const lines = text.split("\n");
  const near = (pattern: RegExp) =>
    lines.findIndex((each, index) => Math.abs(index + 1 - errorLine) <= 1 && pattern.test(each)) + 1;
  const [comment, space] = [near(/^\s*\/\/|(^|\s)\/[/*]\s/), near(/\u00a0/)];
  if (comment) return `Line ${comment}: ${COMMENT_CURE}`;
  return space ? `Line ${space}: ${SPACE_CURE}` : undefined;
}

/** Text that YAML would silently take for its own syntax, though it reads as part of a prompt, a command or a glob. */
function pitfallsIn(document: Document, text: string): { offset: number; message: string }[] {
  const pitfalls: { offset: number; message: string }[] = [];
  const note = (range: number[] | null | undefined, message: string) =>
    pitfalls.push({ offset: range?.[0] ?? 0, message });
  visit(document, {
    Scalar(_, { tag, type, range, source = "" }) {
      if (type === "PLAIN" && FOREIGN_COMMENT.test(source)) note(range, COMMENT_CURE);
      if (type === "PLAIN" && MISREAD_SPACE.test(source)) note(range, SPACE_CURE);
      if (tag === "!") note(range, 'YAML drops a leading "!". Put the text in quotes.');
      const comment = type === "PLAIN" && /^[ \t]+(#[^\s#].*)/.exec(text.slice(range?.[1]))?.[1];
      if (comment) {
        note(
          range,
          `YAML drops "${oneLine(comment, 40)}" as a comment. Put the text in quotes, or a space after the #.`,
        );
      }
    },
    Alias(_, alias, ancestors) {
      const target = alias.resolve(document);
      if (target === undefined) note(alias.range, `YAML reads *${alias.source} as an alias. Put it in quotes.`);
      else if (ancestors.includes(target)) note(alias.range, `*${alias.source} stands inside the value that it names.`);
    },
  });
  return pitfalls;
}
