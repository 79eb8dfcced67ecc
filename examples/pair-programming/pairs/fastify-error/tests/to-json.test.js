const assert = require("node:assert");
const test = require("node:test");
const { createError } = require("..");

test("toJSON gives the code, the status and the message, and not the cause", () => {
  const NotFound = createError("NOT_FOUND", "No %s", 404);
  const json = JSON.parse(JSON.stringify(new NotFound("user", { cause: "secret" })));
  assert.deepStrictEqual(json, { code: "NOT_FOUND", statusCode: 404, message: "No user" });
});
