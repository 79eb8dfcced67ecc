import { z } from "zod";
import { fields } from "../../parse.ts";
import { AnyJson, FieldName } from "../../shared-state.ts";
import { oneLine } from "../../text.ts";
import { checkType } from "./check-type.ts";

const StateCheck = fields({
  type: z.literal("state"),
  key: FieldName.describe("A field of the task's shared state. It must have a value."),
  equals: AnyJson.optional().describe("The value that it must have."),
  changed: z.boolean().optional().describe("Whether this run must have written it."),
});

export const stateCheck = checkType(StateCheck, {
  describe: ({ key }) => `state ${key}`,
  expects: ({ equals, changed }) => [
    equals === undefined ? "has a value" : `equals ${oneLine(JSON.stringify(equals), 300)}`,
    changed !== undefined && `${changed ? "" : "not "}written by this run`,
  ],
  isOffered: (task) => task.state !== undefined,
  problem: (_, task) => (task.state === undefined ? "the task has no `state`" : undefined),
  readsOutside: () => true,
  sharedField: (check) => check,
  runsIn: "store",
  // The evidence names versions and never values, so a verdict or a receipt gives none away.
  async observe(check, { field }) {
    const { version, isWritten, differs } = await field(check);
    if (differs) return { passed: false, actual: `version ${version} has another value` };
    const actual = `version ${version}, ${isWritten ? "written" : "not written"} by this run`;
    return { passed: (check.changed ?? isWritten) === isWritten, actual };
  },
});
