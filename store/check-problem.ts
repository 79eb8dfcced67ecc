import { errorMessage } from "../core/errors.ts";
import { type Check, type CheckSetting, databaseOf } from "../core/gate/check.ts";
import { oneLine } from "../core/text.ts";

/** Why a well-formed check could never pass in this task, if that is plain before it runs. */
export async function checkProblem(check: Check, task: CheckSetting): Promise<string | undefined> {
  if (check.type === "state" && task.state === undefined) return "the task has no `state`";
  if (check.type === "sql") return databaseProblem(check.database, task);
  if (check.type !== "http" || check.schema === undefined) return undefined;
  const { compileSchema } = await import("./json-schema.ts");
  try {
    compileSchema(check.schema, "body");
    return undefined;
  } catch (error) {
    return `schema is not a valid JSON Schema: ${oneLine(errorMessage(error), 500)}`;
  }
}

function databaseProblem(name: string, task: CheckSetting): string | undefined {
  const source = databaseOf(task, name);
  if (source === undefined) {
    const known = Object.keys(task.databases ?? {}).join(", ");
    return `the task has no database "${oneLine(name)}" (its \`databases\` are: ${known || "none"})`;
  }
  if ("env" in source || task.services?.some(({ name, port }) => name === source.service && port)) return undefined;
  return `database "${name}" needs a service named "${source.service}", with a port, among the task's \`services\``;
}
