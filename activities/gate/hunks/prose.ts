// What is written for people, and is not worth a run of the tests.

const DOCUMENT = /\.(md|markdown|rst|adoc|asciidoc|png|jpe?g|gif|svg|webp|ico|pdf)$/i;
const NOTICE =
  /(^|\/)(README|CHANGE(S|LOG)|HISTORY|NEWS|LICEN[CS]E|COPYING|NOTICE|AUTHORS|CONTRIBUTORS|CODEOWNERS|RELEASE[-_]NOTES)([-_][A-Z\d-]+)?(\.txt)?$/;
const ABOUT_THE_PROJECT = /^(docs?|\.github)\/|(^|\/)\.(gitignore|mailmap|editorconfig)$/;

export function isProse(path: string): boolean {
  return DOCUMENT.test(path) || NOTICE.test(path) || ABOUT_THE_PROJECT.test(path);
}

// Only a comment that starts its line is known for one without parsing the language.
const SLASHES = /^[ \t]*(\/\/(?!go:).*|\/\*[^]*?\*\/)/gm;
const HASH = /^[ \t]*#(?!!).*/gm;
const DOCSTRING = /(^|:[ \t]*\r?\n)\s*r?("""|''')[^]*?\2/g;

const COMMENTS: [RegExp, RegExp[]][] = [
  [/\.([cm]?[jt]sx?|go|rs|java|kts?|gradle|scala|swift|cs|[ch](pp)?|cc|php)$/, [SLASHES]],
  [/\.pyi?$/, [HASH, DOCSTRING]],
  [/\.(rb|sh|bash|toml|ya?ml|cfg|ini)$/, [HASH]],
];

/** Whether two versions of a file differ in nothing but comments and blank lines. */
export function differsInCommentsOnly(path: string, one: string, other: string): boolean {
  const [, patterns] = COMMENTS.find(([files]) => files.test(path)) ?? [];
  const code = (text: string) =>
    patterns
      ?.reduce((rest, comment) => rest.replace(comment, comment === DOCSTRING ? "$1" : ""), text)
      .split("\n")
      .filter((line) => line.trim() !== "")
      .join("\n");
  return patterns !== undefined && code(one) === code(other);
}
