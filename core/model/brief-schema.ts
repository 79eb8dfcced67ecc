import { isJsonObject, type JsonObject } from "../json.ts";
import { mapSchemas } from "./portable-schema.ts";

const BOUNDS = /^(\$schema|pattern|propertyNames|(exclusiveM|m)(in|ax)(imum|Length|Items))$/;

/**
 * The schema of one of Drover's own tools, with only what a model needs to call it. Every turn pays for the rest, which
 * no sensible call runs into. A call that does is told which rule it broke.
 */
export function briefSchema(schema: JsonObject): JsonObject {
  return mapSchemas(schema, ({ additionalProperties: others, ...own }) => ({
    ...Object.fromEntries(Object.entries(own).filter(([keyword]) => !BOUNDS.test(keyword))),
    ...(isJsonObject(others) && Object.keys(others).length > 0 && { additionalProperties: others }),
  }));
}
