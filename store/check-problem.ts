import { errorMessage } from "../core/errors.ts";
import { type Check, typeOf } from "../core/gate/check.ts";
import type { CheckSetting } from "../core/gate/checks/check-type.ts";
import { oneLine } from "../core/text.ts";

/** Why a well-formed check could never pass in this task, if that is plain before it runs. */
export async function checkProblem(check: Check, task: CheckSetting): Promise<string | undefined> {
  const schema = typeOf(check).jsonSchema?.(check);
  try {
    if (schema) (await import("./json-schema.ts")).compileSchema(schema, "body");
  } catch (error) {
    return `schema is not a valid JSON Schema: ${oneLine(errorMessage(error), 500)}`;
  }
  return typeOf(check).problem?.(check, task);
}
