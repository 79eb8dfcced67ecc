import { toolAnswer, type ToolArguments, toolError, type ToolOutcome } from "../../core/run/tool-call.ts";
import type { Attempt } from "../step/context.ts";

const MAX_SERVICES = 20;

export async function startService(attempt: Attempt, service: ToolArguments<"start_service">): Promise<ToolOutcome> {
  const { draft, signal } = attempt;
  const { services: owners = [] } = await draft.task();
  if (owners.some(({ name }) => name === service.name)) return toolError(ownersService(service.name));
  const others = draft.state.services.filter(({ name }) => name !== service.name);
  if (others.length >= MAX_SERVICES) return toolError(`A run may have ${MAX_SERVICES} services. Stop one first.`);

  const { services } = await attempt.workspace([...owners, ...others]);
  const problem = await services.start(service, signal);
  if (problem !== undefined) await services.stop(service.name);
  draft.state.services = problem === undefined ? [...others, service] : others;
  return problem === undefined ? toolAnswer(services.describe(service.name)) : toolError(problem);
}

export async function stopService(attempt: Attempt, { name }: ToolArguments<"stop_service">): Promise<ToolOutcome> {
  const { draft } = attempt;
  const others = draft.state.services.filter((service) => service.name !== name);
  if (others.length === draft.state.services.length) {
    const isOwners = (await draft.task()).services?.some((service) => service.name === name);
    return toolError(isOwners ? ownersService(name) : `You have started no service named ${name}.`);
  }
  await (await attempt.workspace([])).services.stop(name);
  draft.state.services = others;
  return toolAnswer(`Service ${name} is stopped.`);
}

function ownersService(name: string): string {
  return `Service ${name} belongs to the task, and only the runtime starts and stops it.`;
}
