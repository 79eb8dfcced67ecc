import { UsageError } from "../../core/errors.ts";
import { headerVariables } from "../../core/headers.ts";
import { MODEL_VARIABLES, type ModelAccess, modelAccess, modelHeaders, proxyIn } from "../../core/model/access.ts";
import { type ModelOptions, parseModel } from "../../core/model/model.ts";
import { secretVariables } from "../../core/task/task.ts";
import type { Credentials, Variables } from "../../store/settings/credentials.ts";
import type { WorkerSettings } from "../../store/settings/worker.ts";
import type { Draft } from "../../store/trace/draft.ts";
import { Redactor } from "../workspace/redactor.ts";

const WHERE = "On a local stack, do so in the shell that resumes the run. With outside workers, do so on the workers";

/** A run's keys and variables: those that it brought from its owner's shell, or else the worker's. */
export class Secrets {
  #brought: Promise<Variables | undefined> | undefined;

  constructor(
    private readonly host: { credentials: Credentials; workerSettings: WorkerSettings },
    private readonly runId: string,
    private readonly draft: Draft,
  ) {}

  /** Never pick from these by a name that a task gives. */
  async all(): Promise<Variables> {
    return (await this.#broughtVariables()) ?? process.env;
  }

  async modelAccess(model: string, options: ModelOptions): Promise<ModelAccess> {
    const brought = await this.#broughtVariables();
    return {
      ...(brought ? modelAccess(model, options, brought) : workersModelAccess(model, options, process.env)),
      ...modelHeaders(options, await this.#valuesOf(headerVariables(options.headers))),
      proxy: proxyIn(brought ?? {}) ?? proxyIn(process.env),
    };
  }

  /** What the sandbox gets. A client refuses a name that is also among the `secrets`, which would win here. */
  async granted(): Promise<Record<string, string>> {
    const { grants, secrets = [] } = await this.draft.task();
    return this.#valuesOf(grants?.env?.filter((name) => !secrets.includes(name)) ?? []);
  }

  /** What the task's own tools get. */
  async forTools(): Promise<Record<string, string>> {
    return { ...(await this.granted()), ...(await this.#declared()) };
  }

  /** For the checks and for remote MCP servers. They never enter a sandbox. */
  async workerOnly(): Promise<Record<string, string>> {
    const { databases, mcp } = await this.draft.task();
    return this.#valuesOf(secretVariables({ databases, mcp }));
  }

  /** Hides the values of the granted variables and of the task's `secrets`. */
  async redactor(): Promise<Redactor> {
    return new Redactor(await this.granted(), await this.#declared());
  }

  async redact<Value>(value: Value): Promise<Value> {
    return (await this.redactor()).json(value);
  }

  /** A client checks the variables that it brings. Those of a worker can only be checked here. */
  async requireAll(): Promise<void> {
    const task = await this.draft.task();
    const names = [...(task.grants?.env ?? []), ...secretVariables(task)];
    if (names.length === 0 || (await this.#broughtVariables())) return;
    const values = await this.#valuesOf(names);
    const missing = names.find((name) => !Object.hasOwn(values, name));
    if (missing === undefined) return;
    throw new UsageError(
      `The task needs the variable ${missing}. Set it. ${WHERE}, and name it in their DROVER_SHARED_VARIABLES.`,
    );
  }

  async #declared(): Promise<Record<string, string>> {
    return this.#valuesOf((await this.draft.task()).secrets ?? []);
  }

  #broughtVariables(): Promise<Variables | undefined> {
    return (this.#brought ??= this.host.credentials.load(this.runId));
  }

  async #valuesOf(names: string[]): Promise<Record<string, string>> {
    if (names.length === 0) return {};
    const shared = this.host.workerSettings.sharedVariables.map((name) => [name, process.env[name]] as const);
    const variables = (await this.#broughtVariables()) ?? Object.fromEntries(shared);
    return Object.fromEntries(
      names.flatMap((name) => (variables[name] === undefined ? [] : [[name, variables[name]]])),
    );
  }
}

/** The worker's own key, which goes to the worker's own server and never to one that a task names. */
function workersModelAccess(model: string, options: ModelOptions, env: Variables): ModelAccess {
  const { provider } = parseModel(model);
  if (provider === "script" || provider === "agent") return {};
  const { apiKey, baseUrl } = MODEL_VARIABLES[provider];
  const isElsewhere = options.baseUrl !== undefined && options.baseUrl !== env[baseUrl]?.trim();
  if (isElsewhere && provider !== "chat") {
    throw new UsageError(
      `A worker sends its ${apiKey} to no server but its own ${baseUrl}. Set that on the workers, or take modelOptions.baseUrl out of the task.`,
    );
  }
  try {
    return modelAccess(model, options, isElsewhere ? {} : env);
  } catch (cause) {
    if (!(cause instanceof UsageError)) throw cause;
    throw new UsageError(`${cause.message} ${WHERE}.`, { cause });
  }
}
