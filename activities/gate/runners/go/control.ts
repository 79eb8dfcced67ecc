const FAILURE = 'Error("negative control")';
const TEST = /^(func (?:Test|Fuzz)\w*\()(\w+ )?(\*testing\.[TF]\) \{)(\r?\n)?/gm;
const SUITE_TEST = /^func \(([a-zA-Z]\w*) \*?\w+\) Test\w*\(\) \{(\r?\n)?/gm;

/** On a line of its own where the body has lines, as gofmt wants it. */
const statement = (text: string, newline?: string) => (newline ? `\t${text}${newline}` : ` ${text};`);

/** Every assertion library fails a test through `testing.T`, and Go lets no source replace a function. */
export function rewriteGo(_path: string, source: string): string | undefined {
  const rewritten = source
    .replace(TEST, (_, head: string, given: string | undefined, tail: string, newline?: string) => {
      const name = given === undefined || given === "_ " ? "droverT" : given.trim();
      return `${head}${name} ${tail}${newline ?? ""}${statement(`${name}.${FAILURE}`, newline)}`;
    })
    .replace(SUITE_TEST, (head, name: string, newline?: string) =>
      source.includes("testify/suite") ? head + statement(`${name}.T().${FAILURE}`, newline) : head,
    )
    .replace(/^\t\/\/ (Unordered o|O)utput:/gm, "$& negative control");
  return rewritten === source ? undefined : rewritten;
}
