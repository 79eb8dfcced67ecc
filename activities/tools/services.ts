import { fields } from "../../core/parse.ts";
import { toolAnswer, toolError } from "../../core/run/tool-call.ts";
import { Service } from "../../core/task/task.ts";
import { tool } from "../step/tool.ts";

const MAX_SERVICES = 20;

const ServiceName = fields({ name: Service.shape.name });

export const startService = tool({
  name: "start_service",
  description:
    "Start or restart a server that commands and checks reach on localhost. It sees edits live. It may be restarted " +
    "at any time, and keeps only files.",
  input: Service,
  changesFiles: true,
  async run({ draft, files, signal }, service) {
    const { services: owners = [] } = await draft.task();
    if (owners.some(({ name }) => name === service.name)) return toolError(ownersService(service.name));
    const others = draft.state.services.filter(({ name }) => name !== service.name);
    if (others.length >= MAX_SERVICES) return toolError(`A run may have ${MAX_SERVICES} services. Stop one first.`);

    const { services } = await files.workspace([...owners, ...others]);
    const problem = await services.start(service, signal);
    if (problem !== undefined) await services.stop(service.name);
    draft.record({ services: problem === undefined ? [...others, service] : others });
    return problem === undefined ? toolAnswer(services.describe(service.name)) : toolError(problem);
  },
});

export const stopService = tool({
  name: "stop_service",
  description: "Stop a service.",
  input: ServiceName,
  changesFiles: true,
  async run({ draft, files }, { name }) {
    const others = draft.state.services.filter((service) => service.name !== name);
    if (others.length === draft.state.services.length) {
      const isOwners = (await draft.task()).services?.some((service) => service.name === name);
      return toolError(isOwners ? ownersService(name) : `You have started no service named ${name}.`);
    }
    await (await files.workspace([])).services.stop(name);
    draft.record({ services: others });
    return toolAnswer(`Service ${name} is stopped.`);
  },
});

export const serviceLogs = tool({
  name: "service_logs",
  description: "A service's state and latest output.",
  input: ServiceName,
  run: async ({ files }, { name }) => toolAnswer((await files.workspace()).services.describe(name)),
});

function ownersService(name: string): string {
  return `Service ${name} belongs to the task, and only the runtime starts and stops it.`;
}
