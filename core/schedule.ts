import { z } from "zod";
import { orUndefined } from "./errors.ts";
import { Hash, Json } from "./json.ts";
import { fields } from "./parse.ts";
import { RunSpec, Site } from "./run/run.ts";
import { Duration, durationMs } from "./units.ts";

export const ScheduleName = z
  .string()
  .regex(/^[A-Za-z0-9][\w.-]{0,63}$/, "expected a short name of letters, digits, ., _ and -");

/** What happens when a firing is due and the last one's run has not ended. */
export const Overlap = z.enum(["skip", "queue", "cancel", "allow"]);
export type Overlap = z.infer<typeof Overlap>;

function isTimeZone(timeZone: string): boolean {
  return orUndefined(() => new Intl.DateTimeFormat("en", { timeZone })) !== undefined;
}

export const Timing = fields({
  cron: z.string().min(1).optional(),
  every: Duration.refine((every) => durationMs(every) >= 1000, "must be a second or more").optional(),
  timeZone: z.string().refine(isTimeZone, "expected a time zone such as Europe/Berlin or UTC"),
  overlap: Overlap,
}).refine(
  ({ cron, every }) => (cron === undefined) !== (every === undefined),
  "give either a cron expression or an interval",
);
export type Timing = z.infer<typeof Timing>;

const NotAnOption = z.string().regex(/^[^-\s]\S*$/, "must not start with - or hold a space");

export const GitSource = z.object({
  git: NotAnOption.refine(
    (url) => !/^https?:\/\/[^/]*@|^\w+:\/\/[^/@]*:[^/@]*@/.test(url),
    "must not hold credentials, since it is stored. Use a git credential helper or an SSH key.",
  ),
  ref: NotAnOption,
});

/** All that a firing needs. Only the owner writes it, and Temporal holds only its name. */
export const Schedule = z.object({
  task: Hash,
  input: Json.optional(),
  choice: RunSpec.pick({ model: true, modelOptions: true, script: true }),
  host: Site.shape.host.optional(),
  source: z.union([
    z.object({ directory: z.string(), folder: Site.shape.folder, hidden: z.array(z.string()) }),
    GitSource,
  ]),
  timing: Timing,
});
export type Schedule = z.infer<typeof Schedule>;

/** The name under which a schedule's keys are kept, for as long as it exists. */
export const SCHEDULE_KEYS = "schedule.";
