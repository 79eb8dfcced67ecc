import { setTimeout as sleep } from "node:timers/promises";
import type { Command } from "@commander-js/extra-typings";
import { z } from "zod";
import { errorMessage, RefusedError } from "../../../core/errors.ts";
import { MODEL_VARIABLES } from "../../../core/model/model.ts";
import { inspectorLink } from "../../../store/settings/addresses.ts";
import { readSettings } from "../../../store/settings/settings.ts";
import { resolveRef } from "../arguments.ts";
import { connected, JSON_FLAG } from "../invocation.ts";

export function addUiCommand(program: Command): void {
  program
    .command("ui")
    .description("open the inspector in a browser, and print its link")
    .argument("[ref]", "a run or a step to open it at")
    .option("--no-open", "only print the link")
    .option(...JSON_FLAG)
    .action((ref, options) =>
      connected(options, async ({ drover, terminal }) => {
        const settings = readSettings(process.env);
        const visited = ref === undefined ? undefined : await resolveRef(drover, ref);
        if (settings.hasExternalWorkers) {
          await (await import("../../stack/parts/inspector.ts")).hostInspector(settings);
          terminal.notice(["dim", "The inspector is served until this command is stopped."]);
        }
        const address = inspectorLink(settings.home);
        if (address === undefined) throw new RefusedError("This stack has no inspector. Run `drover down` first.");
        const link = new URL(address);
        if (visited) {
          const { run, at } = visited;
          link.pathname = `/runs/${run.id}${at === undefined ? "" : `/steps/${at}`}`;
        }
        const ticket = await requestTicket(link);
        await terminal.result({ url: link.href }, () => terminal.line(link.href));
        if (!options.open || options.json) return;
        const isOpened = await openInBrowser(`${link.origin}${link.pathname}?ticket=${ticket}`);
        if (!isOpened) terminal.notice(["dim", "No browser could be started. Open that link in one."]);
      }),
    );
}

/** Lends the inspector this shell's model keys, which it needs to fork a run that has ended. Returns a ticket. */
async function requestTicket(link: URL): Promise<string> {
  const names = Object.values(MODEL_VARIABLES).flatMap((variables) => Object.values(variables));
  try {
    const response = await fetch(new URL("/api/visits", link), {
      method: "POST",
      headers: { authorization: `Bearer ${link.searchParams.get("token")}` },
      body: JSON.stringify({ keys: Object.fromEntries(names.map((name) => [name, process.env[name]])) }),
    });
    return z.object({ ticket: z.string() }).parse(await response.json()).ticket;
  } catch (cause) {
    throw new RefusedError(
      `The inspector does not answer (${errorMessage(cause)}). See supervisor.log, in the logs that \`drover status\` names.`,
      { cause },
    );
  }
}

/** An opener that is still running after this long has become the browser. */
const OPENER_MS = 1500;

async function openInBrowser(url: string): Promise<boolean> {
  const { execa } = await import("execa");
  const program = process.env.BROWSER || (process.platform === "darwin" ? "open" : "xdg-open");
  const opener = execa(program, [url], { detached: true, cleanup: false, stdio: "ignore", reject: false });
  opener.unref();
  return Promise.race([opener.then(({ failed }) => !failed), sleep(OPENER_MS, true)]);
}
