import fc from "fast-check";
import { replaceText } from "../../activities/tools/edit.ts";
import { nearestText } from "../../activities/tools/nearest.ts";

const edited = (file, old, text, all) => {
  const edit = replaceText(Buffer.from(file), { old, new: text, all });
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
  const { content } = replaceText(Buffer.from("caf\xe9 = 1", "latin1"), { old: "1", new: "2" });
  expect(content.toString("latin1")).toBe("caf\xe9 = 2");
});

test("text that is missing, repeated, overlapping or unchanged is refused", () => {
  expect(edited("a", "b", "c")).toMatch(/not in it/);
  expect(edited("x\r\ny\r\nx", "x", "z")).toMatch(/more than once \(lines 1, 3\)/);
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

test("`all` replaces each place once, with that place's line endings", () => {
  expect(edited("x\r\ny\nx\n", "x", "x\nx", true)).toBe("x\r\nx\r\ny\nx\nx\n");
  expect(replaceText(Buffer.from("a a\n\na"), { old: "a", new: "", all: true }).lines).toEqual([1, 1, 3]);
  const text = (minLength) => fc.string({ unit: fc.constantFrom("a", "é", "\n"), minLength });
  const property = fc.property(text(0), text(1), text(0), (file, old, replacement) => {
    fc.pre(old !== replacement && file.includes(old));
    expect(edited(file, old, replacement, true)).toBe(file.split(old).join(replacement));
  });
  fc.assert(property, { seed: 7, numRuns: 300 });
});

test("the nearest text is found despite indentation, a changed word or a missing line", () => {
  const add = "function add(a, b) {\n\t// Adds.\n\treturn a + b;\n}";
  const file = `${"let n = 0;\n".repeat(9)}function sub(a, b) {\n\treturn a - b;\n}\n\n\n\n${add}\n`;
  expect(nearestText(file, "    return a + b;")).toEqual({ line: 18, text: "\treturn a + b;" });
  expect(nearestText(file, "function add(x, b) {").line).toBe(16);
  expect(nearestText(file, "function add(a, b) {\n  // Adds.\n  return a + b;\n}").text).toContain(add);
  expect(nearestText(file, "function add(a, b) {\n  return a + b;\n}").text).toContain(add);
  expect(nearestText(file, "import os")).toBeUndefined();
  expect(nearestText("", " ")).toBeUndefined();
});
