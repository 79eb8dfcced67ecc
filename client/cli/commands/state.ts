import type { Command } from "@commander-js/extra-typings";
import { UsageError } from "../../../core/errors.ts";
import { Json } from "../../../core/json.ts";
import { parseInput } from "../../../core/parse.ts";
import { type AuditEntry, StateError, type StateValue } from "../../../core/shared-state.ts";
import { MAX_TASK_BYTES } from "../../../core/task/task.ts";
import { oneLine, plural, shortId } from "../../../core/text.ts";
import type { Terminal } from "../../display/terminal.ts";
import type { ScopeOptions, StateDefinition, StateHandle } from "../../sdk/shared-state.ts";
import { jsonArgument, wholeNumber } from "../arguments.ts";
import { connected, reading, subcommand } from "../invocation.ts";

const WRITES = {
  set: "write a field",
  append: "add an item to a list; never conflicts",
  increment: "add to a number; never conflicts",
} as const;

export function addStateCommands(program: Command): void {
  const state = program.command("state").description("declare, read and write the state that a team of agents shares");
  const command = (name: string, description: string) =>
    subcommand(state, name, description)
      .argument("<scope>", "a ticket, a thread or the like")
      .option("--as <role>", "act in this role (default: the owner)")
      .option("--tenant <name>", "whose scope it is");

  command("define", "declare a scope's fields")
    .argument("<file>", "YAML or JSON: { fields: { KEY: { schema, write, read, required, sensitive, ttl } } }")
    .action((scope, file, options) =>
      inScope(scope, options, async (handle, terminal) => {
        const { readData } = await import("../../tasks/data-file.ts");
        const tooLarge = () => new UsageError(`${file} is larger than ${MAX_TASK_BYTES / 2 ** 20} MiB.`);
        const given = await readData(file, MAX_TASK_BYTES, tooLarge);
        const definition = await handle.define(given as StateDefinition, file);
        const count = plural(Object.keys(definition.fields).length, "field");
        await terminal.result(definition, () => terminal.line(`${scope} has ${count}.`));
      }),
    );

  command("get", "read a field")
    .argument("<key>")
    .option("--at-version <n>", "as it was at this version", wholeNumber)
    .option("--run <run>", "as this run sees it, such as a fork")
    .action((scope, key, options) =>
      inScope(
        scope,
        options,
        async (handle, terminal) =>
          showValue(terminal, await handle.get(key, { version: options.atVersion, run: options.run })),
        reading,
      ),
    );

  for (const op of ["set", "append", "increment"] as const) {
    command(op, WRITES[op])
      .argument("<key>")
      .argument("<json>")
      .option("--if-version <n>", "only if the field has this version; 0 if it was never written", wholeNumber)
      .option("--idempotency-key <key>", "a repeat with this key changes nothing")
      .option("--token <n>", "the fencing token of your lease", wholeNumber)
      .action((scope, key, text, options) => {
        const { ifVersion, idempotencyKey, token } = options;
        const value = parseInput(Json, jsonArgument(text, "The value"), "The value");
        return inScope(scope, options, async (handle, terminal) => {
          for (const written of await handle.update([{ key, op, value, ifVersion, token }], { idempotencyKey }))
            await showValue(terminal, written);
        });
      });
  }

  command("lease", "become a field's only writer for a while")
    .argument("<key>")
    .argument("<duration>", "such as 90s or 10m")
    .option("--token <n>", "extend this lease", wholeNumber)
    .action((scope, key, duration, options) =>
      inScope(scope, options, async (handle, terminal) => {
        const lease = await handle.lease(key, duration, { token: options.token });
        await terminal.result(lease, () => terminal.line(`Leased for ${duration}. Write with --token ${lease.token}.`));
      }),
    );

  command("release", "end a lease")
    .argument("<key>")
    .option("--token <n>", "the owner needs none", wholeNumber)
    .action((scope, key, options) =>
      inScope(scope, options, async (handle, terminal) => {
        await handle.release(key, { token: options.token });
        await terminal.result({ released: key }, () => terminal.line(`${key} is not leased.`));
      }),
    );

  command("log", "show who wrote what, and what was refused")
    .option("--key <key>", "only this field")
    .action((scope, options) =>
      inScope(
        scope,
        options,
        async (handle, terminal) => {
          const entries: AuditEntry[] = [];
          for await (const entry of handle.log({ key: options.key })) {
            if (terminal.isJson) entries.push(entry);
            else showEntry(terminal, entry);
          }
          await terminal.result(entries, () => {});
        },
        reading,
      ),
    );

  command("erase", "destroy a scope's sensitive values, and the steps of the runs that used them")
    .option("--yes", "it cannot be undone, so this is required")
    .action((scope, options) => {
      if (!options.yes) throw new UsageError("Erasing cannot be undone. To go ahead, add --yes.");
      return inScope(scope, options, async (handle, terminal) => {
        const result = await handle.erase();
        await terminal.result(result, () => {
          const erased = result.fields.join(", ") || "the fields that were once sensitive";
          terminal.line(`Erased ${erased}, and the steps that came after any use of them.`);
          if (result.endedRuns.length > 0) terminal.line(`Ended ${result.endedRuns.map(shortId).join(", ")}.`);
          terminal.line(["yellow", "Copies in files, in other fields and outside Drover are not erased."]);
        });
      });
    });
}

/** With `--json`, a refusal is data, and a conflict has the current value. */
function inScope(
  scope: string,
  options: ScopeOptions & { json?: true },
  work: (handle: StateHandle, terminal: Terminal) => Promise<void>,
  connect = connected,
): Promise<void> {
  return connect(options, async ({ drover, terminal }) => {
    try {
      await work(await drover.state(scope, { tenant: options.tenant, as: options.as }), terminal);
      return 0;
    } catch (error) {
      if (!(error instanceof StateError)) throw error;
      terminal.notice(`drover: ${error.message}`);
      await terminal.result({ error: error.message, reason: error.reason, ...error.current }, () => {});
      return 1;
    }
  });
}

function showValue(terminal: Terminal, current: StateValue): Promise<void> {
  const { value, version, absent } = current;
  return terminal.result(current, () =>
    terminal.line(absent ? ["yellow", absent] : JSON.stringify(value, null, 2), ["dim", `  (version ${version})`]),
  );
}

function showEntry(terminal: Terminal, entry: AuditEntry): void {
  const { position, at, operation, key, actor, role, run, seq, branch, oldVersion, version, value, refusal } = entry;
  const who = `${role ?? "owner"} (${run === null ? actor : `${shortId(run)}@${seq}`})`;
  const change = version === oldVersion || version === null ? "" : ` ${oldVersion} → ${version}`;
  terminal.line(
    ["dim", `${String(position).padStart(4)}  ${at.slice(0, 19)}Z  `],
    `${who}  `,
    ["bold", operation],
    key === null ? "" : ` ${key}${change}`,
    value === undefined ? "" : `  ${oneLine(JSON.stringify(value), 60)}`,
    ["red", refusal ? `  refused: ${refusal}` : ""],
    ["dim", branch === null ? "" : "  (private to a fork)"],
  );
}
