import type { Command } from "@commander-js/extra-typings";
import { UsageError } from "../../../core/errors.ts";
import { ClientContext } from "../../context.ts";
import { Terminal } from "../../display/terminal.ts";
import { Drover } from "../../sdk/drover.ts";
import { jsonArgument } from "../arguments.ts";
import { taskFrom, withTaskFlags } from "../task-flags.ts";

export function addMcpCommand(program: Command): void {
  const mcp = withTaskFlags(
    program
      .command("mcp")
      .description("give an MCP client the tools of a run, on standard input and output")
      .argument("[prompt]", "what to do (default: whatever the client's user asks)"),
  )
    .option("--run <run>", "take up a run that an MCP client began, or a fork of one")
    .option("--supervise", "instead, give it tools to watch and correct other runs")
    .action(async (prompt, { run, supervise, ...flags }, command) => {
      const given = Object.keys(flags).filter((flag) => command.getOptionValueSource(flag) === "cli");
      if (supervise && (given.length > 0 || (prompt ?? run) !== undefined))
        throw new UsageError(
          "--supervise watches runs, and has no task of its own. Leave out the prompt and other flags.",
        );
      if (run !== undefined && (given.length > 0 || prompt !== undefined))
        throw new UsageError("--run takes up a run that has its task already. Leave out the prompt and other flags.");
      if (flags.model !== undefined || flags.agent !== undefined)
        throw new UsageError("The MCP client is the agent here. Leave out --model and --agent.");
      const input = jsonArgument(flags.input, "--input");

      // Standard output is the client's.
      const terminal = new Terminal(false, process.stderr);
      const context = await ClientContext.open({ onProgress: terminal.progress });
      await using drover = new Drover(context);
      if (supervise)
        return await (await import("../../mcp/supervise.ts")).serveSupervisor(context, program.version() ?? "");
      const { OPEN_PROMPT, serveAgent } = await import("../../mcp/agent-server.ts");
      const newRun = async () => ({
        task: await taskFrom({ drover, terminal }, { ...flags, prompt }, { prompt: OPEN_PROMPT }),
        workspace: flags.workspace,
        input,
      });
      await serveAgent(context, {
        subject: run === undefined ? await newRun() : { run },
        version: program.version() ?? "",
        onRun: (id) => terminal.notice(`The run is ${id}. Watch it with \`drover wait ${id}\`.`),
      });
    });
  for (const option of mcp.options) if (["model", "agent"].includes(option.name())) option.hideHelp();
}
