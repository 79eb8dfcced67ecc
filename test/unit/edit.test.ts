import fc from "fast-check";
import { replaceOnce } from "../../activities/tools/edit.ts";

const edited = (file, old, text) => {
  const edit = replaceOnce(Buffer.from(file), { old, new: text });
  return edit.problem ?? edit.content.toString();
};

test.each([
  ["LF text on a CRLF file", "foo\r\nbar\r\n", "foo\nbar", "foo\nnew\nbar", "foo\r\nnew\r\nbar\r\n"],
  ["one byte among mixed endings", "a\r\nb\nc", "c", "C", "a\r\nb\nC"],
  ["one byte, quoted with its mixed endings", "a\r\nb\nc", "a\nb\nc", "a\nb\nC", "a\r\nb\nC"],
  ["a line added to a CRLF file with no last break", "a\r\nb", "b", "b\nc", "a\r\nb\r\nc"],
  ["a CRLF line removed", "a\r\nb\r\nc\r\n", "b\n", "", "a\r\nc\r\n"],
  ["CRLF turned to LF on purpose", "a\r\nb", "a\r\n", "a\n", "a\nb"],
  ["LF turned to CRLF on purpose", "a\nb", "a\n", "a\r\n", "a\r\nb"],
  ["replacement patterns", "x", "x", "$& $1 \\0", "$& $1 \\0"],
  ["a BOM, NUL and letters that share bytes", "\ufeffé\0", "é", "è", "\ufeffè\0"],
])("%s", (_, file, old, text, expected) => {
  expect(edited(file, old, text)).toBe(expected);
});

test("bytes that are not UTF-8 stay", () => {
  const { content } = replaceOnce(Buffer.from("caf\xe9 = 1", "latin1"), { old: "1", new: "2" });
  expect(content.toString("latin1")).toBe("caf\xe9 = 2");
});

test("text that is missing, repeated, overlapping or unchanged is refused", () => {
  expect(edited("a", "b", "c")).toMatch(/not in it/);
  expect(edited("x\r\ny\r\nx", "x", "z")).toMatch(/more than once \(lines 1 and 3\)/);
  expect(edited("aaa", "aa", "b")).toMatch(/more than once/);
  expect(edited("a", "a", "a")).toMatch(/the same/);
});

test("on random files the edit is the one asked for, and no byte around it changes", () => {
  const text = (...units) => fc.string({ unit: fc.constantFrom("a", "b", " ", "é", "è", "😀", "\0", ...units) });
  const lf = (value) => value.replaceAll("\r\n", "\n");
  const mixed = text("\n", "\r\n");
  const property = fc.property(mixed, mixed, mixed, text("\n", "<", ">"), (before, middle, after, replacement) => {
    const old = lf(`<${middle}>`);
    fc.pre(old !== replacement);
    const file = `${before}<${middle}>${after}`;
    const result = edited(file, old, replacement);
    expect(lf(result)).toBe(lf(before) + replacement + lf(after));
    expect(result.startsWith(before) && result.endsWith(after)).toBe(true);
    const endings = file.match(/\r?\n/g) ?? ["\n"];
    expect(result.match(/\r?\n/g)?.filter((ending) => !endings.includes(ending)) ?? []).toEqual([]);
  });
  fc.assert(property, { seed: 20260301, numRuns: 2000 });
});
