import { z } from "zod";

const VARIABLE = /\$\{([A-Za-z_]\w*)\}/g;
const SECRET_HEADER = /auth|cookie|key|password|secret|token/i;

/** HTTP headers as a task gives them. `${NAME}` stands for a variable's value, which is never stored. */
export const Headers = z.record(z.string(), z.string()).superRefine((headers, context) => {
  for (const [name, value] of Object.entries(headers)) {
    const refuse = (message: string) => context.addIssue({ code: "custom", path: [name], message });
    if (!/^[\w-]+$/.test(name) || !/^[ -~]*$/.test(value)) refuse("is not a valid HTTP header");
    else if (value.replace(VARIABLE, "").includes("${")) refuse("can name a variable only as ${NAME}, with no default");
    else if (SECRET_HEADER.test(name) && variablesIn(value).length === 0)
      refuse('would be stored with the task. Name a variable instead, such as "Bearer ${MY_TOKEN}".');
  }
});

function variablesIn(text: string): string[] {
  return [...text.matchAll(VARIABLE)].flatMap(([, name]) => name ?? []);
}

export function headerVariables(headers: Record<string, string> = {}): string[] {
  return Object.values(headers).flatMap(variablesIn);
}

export function filledHeaders(
  headers: Record<string, string>,
  values: Record<string, string | undefined>,
): Record<string, string> {
  const fill = (text: string) => text.replace(VARIABLE, (_, name: string) => values[name]?.trim() ?? "");
  return Object.fromEntries(Object.entries(headers).map(([name, text]) => [name, fill(text)]));
}
