import type { z } from "zod";
import { DroverError } from "../../core/errors.ts";
import { toolError } from "../../core/run/tool-call.ts";
import { type Handler, type Tool, tool } from "../step/tool.ts";

/** A request that cannot be met is the code's to handle, and no reason to pause the run. */
export function refusableTool<Args>(schema: z.ZodType<Args>, handler: Handler<Args>): Tool {
  return tool(schema, (attempt, args) =>
    handler(attempt, args).catch((error: unknown) =>
      error instanceof DroverError ? toolError(error.message) : Promise.reject(error),
    ),
  );
}
