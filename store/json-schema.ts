import { runInNewContext } from "node:vm";
import { Ajv } from "ajv";
import { Ajv2020 } from "ajv/dist/2020.js";
import { errorCode, errorMessage } from "../core/errors.ts";

const TIME_LIMIT_MS = 2000;
/** One value of each type. A reference that leads straight back to itself loops on at least one of them. */
const PROBES = [null, true, 0, "", [], {}];

/**
 * Throws if the schema is not valid. The function that it returns says how a value breaks the schema, if it does.
 * Both end in bounded time whatever the schema and the value, since either may be an agent's.
 */
export function compileSchema(schema: Record<string, unknown>, name: string): (value: unknown) => string | undefined {
  // An asynchronous validator answers with a promise, which would pass for "valid".
  if (schema.$async) throw new Error('unknown keyword: "$async"');
  const Validator = typeof schema.$schema === "string" && schema.$schema.includes("draft-07") ? Ajv : Ajv2020;
  // Strict about keywords, since a misspelled one would let every value through.
  const ajv = new Validator({
    allErrors: true,
    strict: false,
    strictSchema: true,
    validateFormats: false,
    logger: false,
  });
  // Compiles the meta-schema, which is slow and should not count against this schema's time.
  void ajv.validateSchema({});
  const validate = bounded(() => {
    const compiled = ajv.compile(schema);
    for (const probe of PROBES) compiled(probe);
    return compiled;
  });
  // The time limit costs more than most validations, so a schema that takes linear time goes without it.
  const isLinear = !/"(pattern|patternProperties|uniqueItems|\$\w*[rR]ef)"/.test(JSON.stringify(schema));
  return (value) => {
    try {
      return (isLinear ? validate(value) : bounded(() => validate(value)))
        ? undefined
        : ajv.errorsText(validate.errors?.slice(0, 10), { dataVar: name });
    } catch (error) {
      return `${name} could not be checked: ${errorMessage(error)}`;
    }
  };
}

/** A timeout in `vm` is the one way to interrupt a regular expression. */
function bounded<Result>(work: () => Result): Result {
  try {
    return runInNewContext("work()", { work }, { timeout: TIME_LIMIT_MS }) as Result;
  } catch (cause) {
    if (errorCode(cause) === "ERR_SCRIPT_EXECUTION_TIMEOUT") {
      throw new Error("the schema takes too long, so simplify its patterns and references", { cause });
    }
    if (errorMessage(cause) === "Maximum call stack size exceeded") {
      throw new Error("the schema refers to itself without end, or the nesting is too deep", { cause });
    }
    throw cause;
  }
}
