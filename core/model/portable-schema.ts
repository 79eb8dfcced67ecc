import { isJsonObject, type Json, type JsonObject } from "../json.ts";

/** Keywords whose value is data, in which `pattern` is only a word. */
const DATA = new Set(["const", "enum", "default", "examples"]);
/** Keywords whose value has a schema under each of its names. */
const NAMED = new Set(["properties", "$defs", "definitions", "dependentSchemas", "dependencies"]);

/**
 * A tool's schema with its regular expressions moved into descriptions. OpenAI compiles them with Python's `re`, and
 * local servers to a grammar, and both refuse the whole request over one that they cannot read. Arguments are checked
 * against the real schema when they arrive.
 */
export function withPatternsAsText(schema: JsonObject): JsonObject {
  return mapSchemas(schema, describePatterns);
}

function describePatterns({ pattern, patternProperties, ...rest }: JsonObject): JsonObject {
  const rules = typeof pattern === "string" ? [`Must match /${pattern}/.`] : [];
  if (isJsonObject(patternProperties)) {
    // These would now refuse the properties that the patterns let in.
    delete rest.additionalProperties;
    delete rest.unevaluatedProperties;
    for (const [names, values] of Object.entries(patternProperties))
      rules.push(`A property whose name matches /${names}/ must fit ${JSON.stringify(values)}.`);
  }
  if (rules.length === 0) return rest;
  return {
    ...rest,
    description: [...(typeof rest.description === "string" ? [rest.description] : []), ...rules].join(" "),
  };
}

/** Changes a schema and each one inside it, the innermost first. */
export function mapSchemas(schema: JsonObject, change: (schema: JsonObject) => JsonObject): JsonObject {
  const within = (value: Json): Json =>
    Array.isArray(value) ? value.map(within) : isJsonObject(value) ? mapSchemas(value, change) : value;
  const withinKeyword = (keyword: string, value: Json): Json => {
    if (DATA.has(keyword) || keyword === "patternProperties") return value;
    if (!NAMED.has(keyword) || !isJsonObject(value)) return within(value);
    return Object.fromEntries(Object.entries(value).map(([name, each]) => [name, within(each)]));
  };
  return change(
    Object.fromEntries(Object.entries(schema).map(([keyword, value]) => [keyword, withinKeyword(keyword, value)])),
  );
}
