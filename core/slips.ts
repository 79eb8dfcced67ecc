import { isJsonObject, type Json, type JsonObject, parseJson } from "./json.ts";

// Models and people make the same few slips. One is mended only where the schema refuses the value as it stands and
// leaves it one reading. All else stays as it is, for the schema's own check to refuse.

const MAX_DEPTH = 32;
/** As a person writes a number, and short enough for a double to keep each digit. 007 and 1e3 may be names. */
const NUMBER = /^(?=.{1,15}$)-?(0|[1-9]\d*)(\.\d+)?$/;
/** Other agents' shell tools take a `description`, which is only a caption. Anywhere else it may be content. */
const COMMAND_FIELDS = ["command", "run"];

/**
 * A call's arguments with harmless slips mended: a list, an object, a number or a boolean sent as text, `null` for an
 * optional field, and a `description` beside a command.
 */
export function mendArguments(args: Json, schema: JsonObject): Json {
  return mend(args, [schema], { root: schema, dropsFields: true, depth: 0 });
}

/** Only reads values out of their quotes. In a task, an empty `write:` is more likely "nothing" than the default. */
export function unquoteValues(value: Json, schema: JsonObject): Json {
  return mend(value, [schema], { root: schema, dropsFields: false, depth: 0 });
}

interface Place {
  root: JsonObject;
  dropsFields: boolean;
  depth: number;
}

/** The value must fit one of the `schemas`. */
function mend(given: Json, schemas: (Json | undefined)[], place: Place): Json {
  if (place.depth > MAX_DEPTH) return given;
  const forms = formsOf(schemas, place.root);
  const fits = (value: Json) => forms.some((form) => takes(form, value));
  const unquoted = typeof given === "string" && !fits(given) ? valueIn(given) : undefined;
  const value = unquoted !== undefined && fits(unquoted) ? unquoted : given;
  const fitting = forms.filter((form) => takes(form, value));
  const inside = { ...place, depth: place.depth + 1 };
  if (Array.isArray(value)) {
    const schemasAt = (index: number) => fitting.map((form) => itemOf(form, index));
    return value.map((item, index) => mend(item, schemasAt(index), inside));
  }
  if (!isJsonObject(value)) return value;
  const tagged = fitting.filter((form) => hasTagsOf(form, value));
  return tagged.length > 0 ? mendFields(value, tagged, inside) : value;
}

function mendFields(object: JsonObject, forms: JsonObject[], place: Place): JsonObject {
  const isSpare = (form: JsonObject, name: string) => {
    const declared = propertiesOf(form);
    if (!Object.hasOwn(declared, name))
      return name === "description" && form.additionalProperties === false && hasCommand(declared, object);
    const isRequired = Array.isArray(form.required) && form.required.includes(name);
    return (
      object[name] === null && !isRequired && !formsOf([declared[name]], place.root).some((each) => takes(each, null))
    );
  };
  const kept = Object.entries(object).filter(
    ([name]) => !place.dropsFields || !forms.every((form) => isSpare(form, name)),
  );
  const schemasOf = (name: string) => forms.map((form) => propertyOf(form, name));
  return Object.fromEntries(kept.map(([name, value]) => [name, mend(value, schemasOf(name), place)]));
}

function hasCommand(declared: JsonObject, object: JsonObject): boolean {
  return COMMAND_FIELDS.some((name) => name in declared && typeof object[name] === "string");
}

function valueIn(text: string): Json | undefined {
  const trimmed = text.trim();
  return NUMBER.test(trimmed) || /^(true$|false$|[[{])/.test(trimmed) ? (parseJson(trimmed) as Json) : undefined;
}

/** The plain schemas behind references and unions. What is not understood here counts as `{}`, which mends nothing. */
function formsOf(schemas: (Json | undefined)[], root: JsonObject, seen = new Set<Json>()): JsonObject[] {
  return schemas.flatMap<JsonObject>((schema) => {
    if (schema === false) return [];
    if (!isJsonObject(schema)) return {};
    if (seen.has(schema)) return [];
    seen.add(schema);
    const { $ref, anyOf, oneOf, allOf, type } = schema;
    if (type !== undefined) return schema;
    if (typeof $ref === "string") return formsOf([referredTo($ref, root)], root, seen);
    const members = anyOf ?? oneOf ?? (Array.isArray(allOf) && allOf.length === 1 ? allOf : undefined);
    return Array.isArray(members) ? formsOf(members, root, seen) : schema;
  });
}

function referredTo(reference: string, root: JsonObject): Json | undefined {
  const [base, ...names] = reference.split("/");
  if (base !== "#") return undefined;
  return names.reduce<Json | undefined>((schema, name) => (isJsonObject(schema) ? schema[name] : undefined), root);
}

/** By its type alone. */
function takes(form: JsonObject, value: Json): boolean {
  if (value === null && form.nullable === true) return true;
  const listed = "const" in form ? [form.const] : form.enum;
  if (form.type === undefined) return !Array.isArray(listed) || listed.some((each) => typeOf(each) === typeOf(value));
  return [form.type].flat().some((type) => (type === "integer" ? Number.isInteger(value) : type === typeOf(value)));
}

function typeOf(value: Json | undefined): string {
  return value === null ? "null" : Array.isArray(value) ? "array" : typeof value;
}

/** Tells the members of a union apart, as a check's `type` does. */
function hasTagsOf(form: JsonObject, object: JsonObject): boolean {
  return Object.entries(propertiesOf(form)).every(
    ([name, schema]) =>
      !isJsonObject(schema) || typeof schema.const !== "string" || (object[name] ?? schema.const) === schema.const,
  );
}

function propertiesOf({ properties }: JsonObject): JsonObject {
  return isJsonObject(properties) ? properties : {};
}

function propertyOf(form: JsonObject, name: string): Json | undefined {
  const declared = propertiesOf(form);
  if (Object.hasOwn(declared, name)) return declared[name];
  return form.patternProperties === undefined ? form.additionalProperties : undefined;
}

function itemOf({ prefixItems, items }: JsonObject, index: number): Json | undefined {
  return Array.isArray(prefixItems) && index < prefixItems.length ? prefixItems[index] : items;
}
