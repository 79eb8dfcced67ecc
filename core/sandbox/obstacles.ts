import { z } from "zod";
import { oneLine, shellWord } from "../text.ts";

/** Something that the sandbox keeps from a command, and that the command failed for lack of. */
export const Obstacle = z.discriminatedUnion("type", [
  z.object({ type: z.literal("host"), host: z.string(), port: z.number() }),
  /** A connection or a lookup that does not go through the proxy. */
  z.object({ type: z.literal("direct") }),
  /** `/tmp` or the workspace, named by a program on a back end that has them elsewhere. */
  z.object({ type: z.literal("fixed-path") }),
  z.object({ type: z.literal("path"), path: z.string() }),
  /** A file of the project that the task's `exclude` leaves out. */
  z.object({ type: z.literal("excluded"), path: z.string() }),
  /** `line` is where the package client says so. */
  z.object({ type: z.literal("package"), line: z.string().optional() }),
]);
export type Obstacle = z.infer<typeof Obstacle>;

/** The grants that would allow what was refused. `registries` stands for those of the user's package clients. */
export const Needs = z.object({
  network: z.array(z.string()).optional(),
  read: z.array(z.string()).optional(),
  registries: z.literal(true).optional(),
});
export type Needs = z.infer<typeof Needs>;

/** Stands for the hidden value of a granted variable. */
const MASK = /\[\$([A-Za-z_]\w*)\]/g;

export function unmasked(text: string, variables: Record<string, string | undefined>): string {
  return text.replace(MASK, (mask, name: string) => variables[name] ?? mask);
}

export function withName(obstacle: Obstacle, change: (hostOrPath: string) => string): Obstacle {
  if ("host" in obstacle) return { ...obstacle, host: change(obstacle.host) };
  return "path" in obstacle ? { ...obstacle, path: change(obstacle.path) } : obstacle;
}

export function describeObstacle(obstacle: Obstacle): string {
  switch (obstacle.type) {
    case "host":
      return `It was refused ${obstacle.host}:${obstacle.port}.`;
    case "direct":
      return "It uses the network without the proxy in HTTPS_PROXY, which no grant allows.";
    case "fixed-path":
      return "It names /tmp or the project by an absolute path, which only the overlay back end can show.";
    case "path":
      return `It cannot read ${oneLine(obstacle.path, 400)}, which is outside the sandbox.`;
    case "excluded":
      return `It lacks ${oneLine(obstacle.path, 400)}, which is kept out of the sandbox.`;
    case "package":
      return `It lacks a package, and cannot fetch it${obstacle.line === undefined ? "." : `: ${obstacle.line}`}`;
  }
}

/** As they are typed in a shell. Empty if no grant would help. */
export function grantFlags({ network = [], read = [], registries }: Needs): string {
  return [
    ...(registries ? ["--registries"] : []),
    ...network.map((rule) => `--allow-host ${argument(rule)}`),
    ...read.map((path) => `--read ${argument(path)}`),
  ].join(" ");
}

/** The owner's shell fills in a hidden value. */
function argument(text: string): string {
  return text
    .split(MASK)
    .map((part, index) => (index % 2 === 1 ? `"$${part}"` : part && shellWord(part)))
    .join("");
}
