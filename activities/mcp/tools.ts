import { z } from "zod";
import { JsonObject } from "../../core/json.ts";
import { isReadOnly, type McpServer, McpTool } from "../../core/task/mcp.ts";
import type { StepContext } from "../step/context.ts";
import { type Tool, tool } from "../step/tool.ts";

/** The tools that were recorded when the run began. */
export async function mcpTools({ store, draft }: StepContext): Promise<Tool[]> {
  if (draft.state.mcpTools === undefined) return [];
  const { mcp = {} } = await draft.task();
  const recorded = await store.blobs.readJson(draft.state.mcpTools, z.array(McpTool));
  return recorded.flatMap((each) => {
    const declared = mcp[each.server];
    return declared ? mcpTool(each, declared) : [];
  });
}

function mcpTool(recorded: McpTool, declared: McpServer): Tool {
  const { url } = declared;
  const actsOutside = url !== undefined && !isReadOnly(declared, recorded.tool);
  return tool({
    name: recorded.name,
    input: JsonObject,
    parameters: recorded.parameters ?? {},
    needsPlan: actsOutside,
    changesFiles: url === undefined,
    tier: actsOutside ? "irreversible" : undefined,
    async run(context, args) {
      const call = { ...recorded, declared, args };
      // The protocol's library is loaded only by a worker that needs it.
      if (url !== undefined) return (await import("./remote.ts")).callRemote(context, url, call);
      return (await import("./stdio.ts")).callInSandbox(context, await context.files.workspace(), call);
    },
  });
}
