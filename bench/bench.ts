import { mkdirSync, mkdtempSync, writeFileSync } from "node:fs";
import { tmpdir } from "node:os";
import { join } from "node:path";
import { fileURLToPath } from "node:url";
import { execa } from "execa";
import { connect, type Drover, type RunHandle, type Step, type TaskDefinition } from "../client/index.ts";
import { stopStack } from "../client/stack/stop.ts";
import { toBytePath } from "../core/tree.ts";
import { removeTree } from "../store/files/restore.ts";
import { readSettings } from "../store/settings/settings.ts";

export const CHECKOUT = fileURLToPath(new URL("../..", import.meta.url));

export type Call = { tool: string; args?: unknown };

export const bash = (command: string): Call => ({ tool: "bash", args: { command, timeoutSeconds: 3600 } });
export const write = (path: string, content: string): Call => ({ tool: "write_file", args: { path, content } });
export const GIVE_UP: Call = { tool: "give_up", args: { reason: "The measurement is over." } };
export const PLAN: Call = {
  tool: "commit_plan",
  args: { steps: [{ id: "done", goal: "The file is there.", check: { type: "file", path: "done" } }] },
};

/** A stack of its own, and the workspaces that the measures share. */
export class Bench {
  readonly #folders = new Map<string, Promise<string>>();

  private constructor(
    readonly root: string,
    readonly env: NodeJS.ProcessEnv & { DROVER_HOME: string },
    readonly drover: Drover,
  ) {}

  static async open(): Promise<Bench> {
    const root = mkdtempSync(join(tmpdir(), "drover-bench-"));
    const outside = /^(DROVER_|TEMPORAL_)/;
    const kept = Object.entries(process.env).filter(([name]) => !outside.test(name));
    const env = { ...Object.fromEntries(kept), DROVER_HOME: join(root, "home") };
    return new Bench(root, env, await connect({ env }));
  }

  async [Symbol.asyncDispose](): Promise<void> {
    await this.drover.close();
    await stopStack(readSettings(this.env));
    await removeTree(toBytePath(this.root));
  }

  folder(): string {
    return mkdtempSync(join(this.root, "folder-"));
  }

  /** Small files, a hundred to a folder. */
  files(count: number): Promise<string> {
    return this.#shared(`${count}`, (folder) => {
      for (let index = 0; index < count; index++) {
        const parent = join(folder, `${Math.floor(index / 10_000)}`, `${Math.floor(index / 100)}`);
        if (index % 100 === 0) mkdirSync(parent, { recursive: true });
        writeFileSync(join(parent, `${index}.js`), `export const value = ${index};\n`);
      }
    });
  }

  /** A project whose `node_modules` is Drover's own. */
  realProject(): Promise<string> {
    return this.#shared("real", (folder) =>
      execa("cp", ["-a", `${join(CHECKOUT, "node_modules")}/.`, join(folder, "node_modules")]),
    );
  }

  /** A turn is one call or several. */
  script(turns: (Call | Call[])[]): string {
    const path = join(this.folder(), "script.json");
    writeFileSync(path, JSON.stringify({ turns: turns.map((calls) => ({ calls: [calls].flat() })) }));
    return `script:${path}`;
  }

  start(workspace: string, turns: (Call | Call[])[], task: Partial<TaskDefinition> = {}): Promise<RunHandle> {
    const definition = { prompt: "Be measured.", model: this.script(turns), limits: { steps: 100_000 }, ...task };
    return this.drover.start(definition, { workspace });
  }

  #shared(name: string, fill: (folder: string) => unknown): Promise<string> {
    const make = async (folder: string) => {
      await fill(folder);
      await execa("sync");
      return folder;
    };
    const made = this.#folders.get(name) ?? make(this.folder());
    this.#folders.set(name, made);
    return made;
  }
}

export function isCommand(step: Step, command: string): boolean {
  return step.kind === "tool" && JSON.stringify(step.intent.args).includes(`"command":${JSON.stringify(command)}`);
}

/** The first step from `from` on that fits. A run that stops before it has gone wrong, and so has the measure. */
export async function stepWhere(run: RunHandle, from: number, fits: (step: Step) => boolean): Promise<Step> {
  for await (const step of run.steps({ from })) if (fits(step)) return step;
  throw new Error(`Run ${run.id} stopped too early: ${(await run.info()).summary}`);
}

/** The time from one command's commit to the next, over all its successes in a run that has ended. */
export async function costPerCommand(run: RunHandle, command = "true"): Promise<number> {
  const times: number[] = [];
  for await (const step of run.steps()) {
    if (step.kind === "tool" && isCommand(step, command) && step.outcome.exitCode === 0)
      times.push(Date.parse(step.committedAt));
  }
  return ((times.at(-1) ?? NaN) - (times[0] ?? NaN)) / (times.length - 1);
}

/** Waits with no subscription, since an observer would be part of the cost. */
export async function unwatched(run: RunHandle): Promise<RunHandle> {
  while ((await run.info()).status === "running") await new Promise((resolve) => setTimeout(resolve, 250));
  return run;
}

export const STEPS_PER_SAMPLE = 60;
export const MANY_TRUES = [PLAN, Array.from({ length: STEPS_PER_SAMPLE + 1 }, () => bash("true")), GIVE_UP];
