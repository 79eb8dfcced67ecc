import { z } from "zod";
import { Json } from "../json.ts";

/** An object that answers a wrong type or an unknown key by showing what was expected. */
function strictObject<Shape extends z.ZodRawShape>(shape: Shape, form: string) {
  return z.strictObject(shape, {
    error: (issue) =>
      issue.code === "unrecognized_keys"
        ? `unknown key ${issue.keys.map((key) => JSON.stringify(key)).join(", ")}: expected ${form}`
        : `expected ${form}`,
  });
}

const Call = strictObject(
  { tool: z.string({ error: "expected a tool's name, such as bash" }).min(1), args: Json.optional() },
  "a call: { tool, args }",
);

const Turn = strictObject(
  { text: z.string().optional(), calls: z.array(Call, { error: "expected a list of { tool, args }" }).optional() },
  "a turn: { text, calls: [{ tool, args }] }",
);

/** The content of a `script:` file: the turns that stand in for a model's, in order. */
export const Script = strictObject(
  { turns: z.array(Turn, { error: "expected a list of { text, calls }" }).min(1, "expected at least one turn") },
  "a script: { turns: [{ text, calls }] }",
);
export type Script = z.infer<typeof Script>;
