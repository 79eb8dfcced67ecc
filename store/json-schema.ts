import { Ajv } from "ajv";
import { Ajv2020 } from "ajv/dist/2020.js";
import type { JsonObject } from "../core/json.ts";

/** Throws if the schema is not valid. The function that it returns says how a value breaks the schema, if it does. */
export function compileSchema(schema: JsonObject, name: string): (value: unknown) => string | undefined {
  const Validator = typeof schema.$schema === "string" && schema.$schema.includes("draft-07") ? Ajv : Ajv2020;
  // Strict about keywords, since a misspelled one would let every value through.
  const ajv = new Validator({
    allErrors: true,
    strict: false,
    strictSchema: true,
    validateFormats: false,
    logger: false,
  });
  const validate = ajv.compile(schema);
  return (value) => (validate(value) ? undefined : ajv.errorsText(validate.errors?.slice(0, 10), { dataVar: name }));
}
