import { type Document, type ErrorCode, LineCounter, parseDocument, visit } from "yaml";
import { errorMessage, UsageError } from "../../core/errors.ts";
import { oneLine } from "../../core/text.ts";

const CURES: Partial<Record<ErrorCode, string>> = {
  BLOCK_AS_IMPLICIT_KEY: 'Put text that holds ": " in quotes.',
  MULTIPLE_DOCS: "A file holds one task or script: remove the --- between them.",
};

/** JSON is YAML, so one parser gives both the same messages. `source` names the file in them. */
export function parseYaml(saved: string, source: string): unknown {
  // YAML ends a line at a lone CR and this parser does not, so a first comment would swallow the file.
  const text = saved.replace(/\r(?!\n)/g, "\n");
  const lineCounter = new LineCounter();
  const document = parseDocument(text, { merge: true, lineCounter });
  const [problem] = [...document.errors, ...document.warnings];
  if (problem) {
    const cause = problem.message.replace("; please use YAML.parseAllDocuments()", "");
    const cure = pastedIn(text) ?? CURES[problem.code] ?? "";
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

/** What comes along when a file is copied from a page, and gives errors that point elsewhere. */
function pastedIn(text: string): string | undefined {
  if (/^```/m.test(text)) return "Remove the ``` lines around it.";
  const line = text.split("\n").findIndex((each) => /^[ -]*([\w"]+:)?\u00a0/.test(each));
  return line < 0 ? undefined : `Line ${line + 1} has a no-break space. Type a plain space in its place.`;
}

/** Text that YAML would silently take for its own syntax, though it reads as part of a prompt, a command or a glob. */
function pitfallsIn(document: Document, text: string): { offset: number; message: string }[] {
  const pitfalls: { offset: number; message: string }[] = [];
  const note = (range: number[] | null | undefined, message: string) =>
    pitfalls.push({ offset: range?.[0] ?? 0, message });
  visit(document, {
    Scalar(_, { tag, type, range }) {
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
