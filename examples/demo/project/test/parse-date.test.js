import assert from "node:assert/strict";
import { test } from "node:test";
import { parseDate } from "../src/parse-date.js";

test("reads UTC", () => {
  assert.equal(parseDate("2026-03-01T09:30Z").toISOString(), "2026-03-01T09:30:00.000Z");
});

test("reads a time zone", () => {
  assert.equal(parseDate("2026-03-01T09:30+02:00").toISOString(), "2026-03-01T07:30:00.000Z");
});

test("refuses other text", () => {
  assert.throws(() => parseDate("next Tuesday"), RangeError);
});
