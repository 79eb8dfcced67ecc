import type { Command } from "@commander-js/extra-typings";
import { UsageError } from "../../../core/errors.ts";
import { Json } from "../../../core/json.ts";
import { shortId } from "../../../core/text.ts";
import type { RunHandle, Sent } from "../../sdk/run-handle.ts";
import { jsonArgument, parseLimits, repeatable } from "../arguments.ts";
import { grantsFrom, withGrantFlags } from "../grant-flags.ts";
import { connected, JSON_FLAG, showDone, subcommand } from "../invocation.ts";

const INTENT_FLAG = ["--intent <id>", "the held intent to answer (default: the one that is held now)"] as const;
const BY_FLAG = ["--by <name>", "who this is, for the trace (default: your login name)"] as const;
const QUEUED = "Queued. It takes effect when the running step is done. `drover show RUN` lists what waits.";

/** Stepping in. `steer` and `pause` return at once, and the others once they are a step of the run. */
export function addControlCommands(program: Command): void {
  const control = (name: string, description: string) => subcommand(program, name, description).argument("<run>");

  control("pause", "pause a run once its current step is done").action((id, options) =>
    act(id, options, (run) => run.pause(), "Paused. `drover resume RUN` goes on."),
  );
  control("resume", "let a paused run go on")
    .option("--limit <name=value>", "raise a limit, such as steps=4000 or duration=24h (repeatable)", repeatable)
    .action((id, options) => {
      const limits = parseLimits(options.limit);
      return act(id, options, (run) => run.resume({ limits }), "Resumed. Watch it with `drover wait RUN`.");
    });
  withGrantFlags(program.command("grant").description("add to the grants of a live or paused run").argument("<run>"))
    .option(...BY_FLAG)
    .option(...JSON_FLAG)
    .action((id, { by, json, ...flags }) => {
      if (Object.keys(flags).length === 0)
        throw new UsageError("Say what to grant, with --allow-host, --registries, --read or --env.");
      return connected({ json }, async ({ drover, terminal }) => {
        const run = await drover.get(id);
        const grants = await grantsFrom(terminal, flags, (await run.info()).workspace);
        terminal.status("waiting for the current step");
        await run.grant(grants, { by });
        await showDone(terminal, run, (info) => {
          const isStillPaused = info.status === "paused" && info.needs === undefined;
          const onward = isStillPaused ? "`drover resume RUN` goes on." : "Watch it with `drover wait RUN`.";
          terminal.line(`Granted. ${onward.replace("RUN", shortId(run.id))}`);
        });
      });
    });
  control("cancel", "stop a run now, keeping its steps and files").action((id, options) =>
    act(id, options, (run) => run.cancel(), "Cancelled. `drover diff RUN` shows how far it got."),
  );
  control("steer", "tell the agent something before its next turn")
    .argument("<text>")
    .option("--interrupt", "do not wait for the running command: kill it and drop its changes")
    .option(...BY_FLAG)
    .action((id, text, { interrupt, by, ...options }) =>
      act(id, options, (run) => run.steer(text, { interrupt, by }), "Told. Watch it with `drover wait RUN`."),
    );
  control("approve", "let a held intent run")
    .option(...INTENT_FLAG)
    .option(...BY_FLAG)
    .option("--args <json>", "run it with these arguments in place of its own")
    .action((id, { intent, by, ...options }) => {
      const args = options.args === undefined ? undefined : Json.parse(jsonArgument(options.args, "--args"));
      return act(id, options, (run) => run.approve({ intent, by, args }), "Approved.");
    });
  control("deny", "refuse a held intent, or drop a step that waits for review")
    .argument("[reason]", "what the agent is told")
    .option(...INTENT_FLAG)
    .option(...BY_FLAG)
    .action((id, reason, { intent, by, ...options }) =>
      act(id, options, (run) => run.deny(reason, { intent, by }), "Denied."),
    );
  control("answer", "answer the agent's question")
    .argument("<text>")
    .option(...INTENT_FLAG)
    .option(...BY_FLAG)
    .action((id, text, { intent, by, ...options }) =>
      act(id, options, (run) => run.answer(text, { intent, by }), "Answered. Watch it with `drover wait RUN`."),
    );
}

function act(
  id: string,
  options: { json?: true },
  change: (run: RunHandle) => Promise<Sent | void>,
  message: string,
): Promise<void> {
  return connected(options, async ({ drover, terminal }) => {
    const run = await drover.get(id);
    const said = (await change(run))?.queued ? QUEUED : message;
    await showDone(terminal, run, () => terminal.line(said.replaceAll("RUN", shortId(run.id))));
  });
}
