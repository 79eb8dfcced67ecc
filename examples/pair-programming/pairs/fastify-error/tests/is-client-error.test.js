const assert = require("node:assert");
const test = require("node:test");
const { createError } = require("..");

test("isClientError is true from 400 to 499", () => {
  const answers = [399, 400, 499, 500].map((status) => createError("CODE", "Failed", status)().isClientError());
  assert.deepStrictEqual(answers, [false, true, true, false]);
});
