import { clipped, firstLineCut, linesOfResult, pageOf } from "../../core/run/long-results.ts";
import { MAX_RESULT_LENGTH } from "../../core/run/tool-call.ts";

test.each([
  ["short lines", Array.from({ length: 12_000 }, (_, index) => `line ${index}\n`).join("")],
  ["one line", Array.from({ length: 12_000 }, (_, index) => `😀${index},`).join("")],
  ["empty lines", `${"\n".repeat(70_000)}end`],
])("a cut result of %s is read to its end by following the notes", (_, whole) => {
  const { text, uncut } = clipped(whole);
  const lines = linesOfResult(uncut);
  let offset = firstLineCut(uncut, text);
  let read = lines.slice(0, offset - 1).join("");
  expect(text.startsWith(read)).toBe(true);
  expect(read.length).toBeGreaterThan(MAX_RESULT_LENGTH / 3);
  while (offset) {
    const page = pageOf(lines, { path: "result", offset }).text;
    expect(page.length).toBeLessThan(MAX_RESULT_LENGTH + 100);
    offset = Number(/Read on with offset (\d+)\.]$/.exec(page)?.[1]);
    read += page.replace(/^…|(…\n)?\[Lines .*$/g, "");
  }
  expect(read === whole).toBe(true);
});
