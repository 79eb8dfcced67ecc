import fc from "fast-check";
import { hasInlineTests, withTestsOf } from "../../activities/gate/runners/index.ts";

const swap = (source: string, other: string) => withTestsOf("src/lib.rs", source, other);
const squeezed = (text: string) => text.replace(/\s+/g, "");

/** Each would end an item early, or start a test, if it were read as code. */
const statement = fc.constantFrom(
  'let s = "} \\" #[test] fn x() {";',
  'let s = r#"}" #[cfg(test)] {"#;',
  'let s = br"\\";',
  "let c = ['}', '\\'', '\"', '\\u{7d}', '🦀'];",
  "let c = b'{';",
  "'outer: loop { break 'outer; }",
  "fn id<'a>(x: &'a str) -> &'a str { x }",
  '/* } /* #[test] */ { " */',
  "// } don't #[cfg(test)]\n",
);
const body = fc.array(statement, { maxLength: 3 }).map((each) => `{ ${each.join(" ")} }`);
const code = fc.tuple(
  fc.constantFrom(
    "pub fn NAME() BODY",
    "/// Says so.\npub(crate) const fn NAME() -> [u8; 2] BODY",
    "const NAME: Point = Point BODY;",
    "use NAME::{a, b};",
    "#[cfg(not(test))] fn NAME() BODY",
    '#[cfg(any(test, feature = "test"))] fn NAME() BODY',
    "#[cfg_attr(test, derive(Debug))] struct NAME(u8);",
    "macro_rules! NAME { () => BODY }",
  ),
  body,
);
const inlineTest = fc.tuple(
  fc.constantFrom(
    "#[test]\nfn NAME() BODY",
    '/// Waits.\n#[tokio::test(flavor = "multi_thread")] #[ignore] async fn NAME() BODY',
    "#[cfg(test)]\nmod NAME { use super::*; #[test] fn a() BODY }",
    "#[cfg(all(not(miri), test))] pub(crate) mod NAME;",
    "#[cfg(test)] use NAME::{a, b};",
    "mod NAME { #![cfg(test)] fn a() BODY }",
  ),
  body,
);
const parts = (item: typeof code, prefix: string) =>
  fc
    .array(item, { maxLength: 3 })
    .map((items) => items.map(([form, text], n) => form.replace("NAME", prefix + n).replace("BODY", () => text)))
    .map((items) => items.join("\n"));
const version = fc.record({
  code: fc.tuple(parts(code, "a"), parts(code, "b")),
  tests: fc.tuple(parts(inlineTest, "t"), parts(inlineTest, "u")),
});
const render = ([top, inner]: string[], [topTests, innerTests]: string[]) =>
  `//! A crate.\n#![deny(warnings)]\n${top}\npub mod inner {\n${inner}\n${innerTests}\n}\n${topTests}\n`;

test("the result has the code of one version and the tests of the other", () => {
  fc.assert(
    fc.property(version, version, (one, other) => {
      const source = render(one.code, one.tests);
      const result = swap(source, render(other.code, other.tests));
      expect(result === undefined).toBe(String(one.tests) === String(other.tests));
      expect(squeezed(result ?? source)).toBe(squeezed(render(one.code, other.tests)));
    }),
    { numRuns: 300 },
  );
});

test("any text has the same tests as itself, and can be given another's", () => {
  const junk = fc.array(
    fc.constantFrom(..."{}()[];'\"#!\\\n".split(""), "/*", "mod a", "#[test]", "fn", 'r#"', "pub", "///"),
  );
  fc.assert(
    fc.property(junk, junk, (one, other) => {
      expect(swap(one.join(" "), one.join(" "))).toBeUndefined();
      expect(swap(one.join(" "), other.join(" "))).not.toBe(one.join(" "));
    }),
    { numRuns: 500 },
  );
});

test("a test's macros stay before the modules that use them, and its helpers in their `impl`", () => {
  const other = "#[cfg(test)] #[macro_use] mod macros;\nmod a;\nimpl A { fn new() { 2 } #[cfg(test)] fn fake() {} }\n";
  expect(squeezed(swap("mod a;\nimpl A { fn new() { 1 } }\n", other)!)).toBe(squeezed(other.replace("2", "1")));
});

test("a file that is all tests is replaced whole", () => {
  expect(swap("#![cfg(test)]\nfn a() {}", "#![cfg(test)]\nfn b() {}")).toBe("#![cfg(test)]\nfn b() {}");
});

test("other languages have no inline tests", () => {
  expect([hasInlineTests("src/a.rs"), hasInlineTests("a.py")]).toEqual([true, false]);
  expect(withTestsOf("a.py", "", "#[test] fn a() {}")).toBeUndefined();
});
