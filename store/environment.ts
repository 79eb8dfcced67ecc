import { UsageError } from "../core/errors.ts";

export type Environment = NodeJS.ProcessEnv;

export function booleanVariable(env: Environment, name: string): boolean | undefined {
  const value = env[name];
  if (value === undefined) return undefined;
  if (/^(1|true)$/i.test(value)) return true;
  if (/^(0|false)$/i.test(value)) return false;
  throw new UsageError(`${name} is ${JSON.stringify(value)}. Set it to true or false.`);
}
