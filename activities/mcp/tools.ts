import { z } from "zod";
import { JsonObject } from "../../core/json.ts";
import { isReadOnly, type McpServer, McpTool } from "../../core/task/mcp.ts";
import type { Attempt } from "../step/context.ts";
import { afterPlan, type Handler, inWorkspace, snapshotted, type Tool, tool } from "../step/tool.ts";

/** The tools that were recorded when the run began. */
export async function mcpTools({ runtime, draft }: Attempt): Promise<Record<string, Tool>> {
  if (draft.state.mcpTools === undefined) return {};
  const { mcp = {} } = await draft.task();
  const recorded = await runtime.store.blobs.readJson(draft.state.mcpTools, z.array(McpTool));
  return Object.fromEntries(
    recorded.flatMap((each) => {
      const declared = mcp[each.server];
      return declared ? [[each.name, mcpTool(each, declared)]] : [];
    }),
  );
}

/** The protocol's library is loaded only by a worker that needs it. */
function mcpTool(recorded: McpTool, declared: McpServer): Tool {
  const { url } = declared;
  if (url === undefined) {
    return tool(
      JsonObject,
      snapshotted(async (attempt, args) => {
        const { callInSandbox } = await import("./calls.ts");
        return inWorkspace((workspace) => callInSandbox(attempt, workspace, { ...recorded, declared, args }))(
          attempt,
          args,
        );
      }),
    );
  }
  const call: Handler<JsonObject> = async (attempt, args) =>
    (await import("./calls.ts")).callRemote(attempt, url, { ...recorded, declared, args });
  return isReadOnly(declared, recorded.tool)
    ? tool(JsonObject, call)
    : { ...tool(JsonObject, afterPlan(call)), tier: "irreversible" };
}
