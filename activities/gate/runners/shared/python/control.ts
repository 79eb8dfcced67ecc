import { fileBeside } from "../runner.ts";

/** Without its opening comment. */
const RUNTIME = fileBeside(import.meta.url, "runtime.py").replace(/^[^]*?\n\n/, "");
/** A linter in the same command would stop it before any test ran. */
const NO_LINTING = [
  "flake8: noqa",
  "ruff: noqa",
  "pylint: skip-file",
  "mypy: ignore-errors",
  "isort: skip_file",
  "fmt: off",
]
  .map((directive) => `# ${directive}`)
  .join("\n");

const UNITTEST_ARGUMENTS: Record<string, string> = {
  assertEqual: "1, 2",
  assertNotEqual: "1, 1",
  assertAlmostEqual: "1, 1e9",
  assertTrue: "False",
  assertFalse: "True",
  assertIs: "1, None",
  assertIsNone: "1",
  assertIn: "1, []",
  assertListEqual: "[1], []",
  assertDictEqual: "{1: 1}, {}",
  assertRaises: "ValueError, int",
};

/**
 * Only Python can parse Python, so the control file rewrites the original as it loads. That program has a namespace of
 * its own, where a test's `import *` cannot shadow a built-in. JSON's strings are Python's too.
 */
export function rewritePython(path: string, source: string): string | undefined {
  const hasPlain = /(^|:)[ \t]{0,80}(assert[ (]|with pytest\.raises\()/m.test(source);
  if (!hasPlain && !/\bself\.assert\w+\(|\bdef test/.test(source)) return undefined;
  const methods = Object.entries(UNITTEST_ARGUMENTS).filter(([name]) => source.includes(`self.${name}(`));
  const falsehoods = [
    ...(hasPlain || methods.length === 0 ? ['"assert": drover_assert'] : []),
    ...methods.map(([name, values]) => `"${name}": lambda case: case.${name}(${values})`),
  ];
  return `${NO_LINTING}
def drover_assert(_):
    assert 1 == 2

exec(${JSON.stringify(RUNTIME)}, {
    "MODULE": globals(),
    "PATH": ${JSON.stringify(path)},
    "SOURCE": ${JSON.stringify(source.replace(/^\uFEFF/, ""))},
    "FALSEHOODS": {${falsehoods.join(", ")}},
})
`;
}
