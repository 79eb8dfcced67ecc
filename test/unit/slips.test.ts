import fc from "fast-check";
import { z } from "zod";
import { commitPlanTool } from "../../activities/gate/tools.ts";
import { privacyOf } from "../../core/run/privacy.ts";
import { mendArguments } from "../../core/slips.ts";

const Tree = z.object({
  size: z.int(),
  get children() {
    return z.array(Tree).optional();
  },
});
const Input = z.strictObject({
  command: z.string().optional(),
  count: z.int().optional(),
  price: z.number().optional(),
  force: z.boolean().optional(),
  tags: z.array(z.string()).optional(),
  owner: z.string().nullable().optional(),
  either: z.union([z.string(), z.number(), z.array(z.int())]).optional(),
  anything: z.unknown().optional(),
  counts: z.record(z.string(), z.int()).optional(),
  pair: z.tuple([z.string(), z.int()]).optional(),
  level: z.literal([1, 2]).optional(),
  tree: Tree.optional(),
});
const mend = (args, input = Input) => mendArguments(args, z.toJSONSchema(input, { io: "input" }));

test.each([
  [
    { count: "2", price: "-2.50", force: "false", level: "2" },
    { count: 2, price: -2.5, force: false, level: 2 },
  ],
  [
    { tags: ' ["1"]', counts: '{"a":"1"}', pair: ["1", "1"] },
    { tags: ["1"], counts: { a: 1 }, pair: ["1", 1] },
  ],
  [
    { count: null, tags: null, owner: null, anything: null },
    { owner: null, anything: null },
  ],
  [{ command: "ls", description: "Lists." }, { command: "ls" }],
  [{ tree: { size: "1", children: '[{"size":"2","children":null}]' } }, { tree: { size: 1, children: [{ size: 2 }] } }],
  ['{"count":"2"}', { count: 2 }],
])("%j is taken as %j", (given, meant) => {
  expect(mend(given)).toEqual(meant);
});

test.each([
  { count: "2.5" },
  { count: "007" },
  { count: "1e3" },
  { count: "9007199254740993" },
  { count: "" },
  { price: "1,000" },
  { force: "yes" },
  { force: 1 },
  { command: 1.1 },
  { command: ["ls"] },
  { tags: "a, b" },
  { tags: '["a"' },
  { tags: [null] },
  { tree: { size: null } },
  { cuont: null },
  { description: "With no command, this may be content." },
  { command: '["ls"]', either: "2", anything: "[1]" },
])("%j stays as it is", (given) => {
  expect(mend(given)).toEqual(given);
});

test("a description is kept where the schema takes one, or takes any field", () => {
  const given = { command: "ls", description: "Lists." };
  expect(mend(given, z.strictObject({ command: z.string(), description: z.string() }))).toEqual(given);
  expect(mend(given, z.looseObject({ command: z.string() }))).toEqual(given);
});

test("a plan's checks are mended by their own type", () => {
  const check = { type: "command", run: "true", exitCode: "0", folder: null, description: "Passes." };
  expect(mend({ steps: JSON.stringify([{ id: "1", goal: "2", check }]) }, commitPlanTool.input)).toEqual({
    steps: [{ id: "1", goal: "2", check: { type: "command", run: "true", exitCode: 0 } }],
  });
});

test("a schema that refers to itself, or to nothing, mends nothing", () => {
  const loop = { $ref: "#/$defs/a", $defs: { a: { anyOf: [{ $ref: "#/$defs/a" }, { $ref: "#" }] } } };
  for (const schema of [loop, { $ref: "#/none" }, { $ref: "other.json" }, {}])
    expect(mendArguments({ a: "1", b: null }, schema)).toEqual({ a: "1", b: null });
});

test("arguments that fit are never changed, and mending twice changes no more", () => {
  const value = fc.oneof(fc.jsonValue({ maxDepth: 2 }), fc.json({ maxDepth: 2 }), fc.nat().map(String));
  const args = fc.dictionary(fc.constantFrom(...Object.keys(Input.shape)), value, { maxKeys: 2 });
  const schema = z.toJSONSchema(Input, { io: "input" });
  const property = fc.property(args, (given) => {
    const once = JSON.stringify(mendArguments(given, schema));
    expect(once === JSON.stringify(given) || !Input.safeParse(given).success).toBe(true);
    expect(JSON.stringify(mendArguments(JSON.parse(once), schema))).toBe(once);
  });
  fc.assert(property, { seed: 17, numRuns: 500 });
});

test("a sensitive value is masked inside a list that was sent as text", () => {
  const changes = JSON.stringify([{ key: "pin", op: "set", value: 737 }]);
  const call = { type: "tool_call", arguments: JSON.stringify({ changes }) };
  expect(privacyOf({ seal: { keyId: "k", fields: ["pin"], texts: [] } }).mask(call).arguments).not.toContain("737");
});
