import { z } from "zod";
import { Hash } from "../json.ts";
import { Connection } from "../sandbox/hosts.ts";
import type { HttpArguments } from "../sandbox/http.ts";
import { Obstacle } from "../sandbox/obstacles.ts";
import { TestReport } from "./test-results.ts";

/** A file that shows what a check saw: a picture, a response, rows. */
export const Artifact = z.object({ name: z.string(), mediaType: z.string(), hash: Hash });
export type Artifact = z.infer<typeof Artifact>;

/** What one run of a check showed. */
export const CheckObservation = z.object({
  passed: z.boolean(),
  actual: z.string(),
  exitCode: z.number().optional(),
  /** The command's standard output, then its standard error. A test runner's failures are moved to the top. */
  output: z.string().optional(),
  /** Absent where no test runner's report could be read. */
  report: TestReport.optional(),
  /** The exit code is all that is wrong, so tolerated tests may account for it. */
  onlyExitCode: z.boolean().optional(),
  /** Present on a negative control. */
  control: z
    .object({
      /** Those in which assertions were made false. */
      files: z.array(z.string()),
      /** A false assertion did not fail. */
      isDeaf: z.boolean(),
      /** One of the tests' own assertions failed. */
      isBroken: z.boolean().optional(),
      /** A false assertion failed in a hook or as a file loaded, where no test's result shows it. */
      failsOutsideTests: z.boolean().optional(),
      /** Assertions that passed on values which they should refuse, as `path:line`. */
      doubts: z.array(z.string()).optional(),
    })
    .optional(),
  connections: z.array(Connection).optional(),
  /** At the start, what the sandbox kept from it. Its failure then says nothing about the files. */
  obstacles: z.array(Obstacle).optional(),
  artifacts: z.array(Artifact).optional(),
});
export type CheckObservation = z.infer<typeof CheckObservation>;

/** An instrument could not get what it was asked for. The check fails, with this message as what it found. */
export class ObservationError extends Error {}

/** What a check can read with no sandbox, so no program of the agent's has a say. Paths start at the check's folder. */
export interface StoreInstruments {
  /** Follows links. One that leads nowhere is given itself. */
  entryAt: (path: string) => Promise<Entry | undefined>;
  read: (file: { hash: Hash }) => Promise<string>;
  /** Whether the path differs from how it was at the start. */
  hasChanged: (path: string) => Promise<boolean>;
  /** A field of the shared state: whether this run wrote it, and whether it differs from `equals`. */
  field: (wanted: {
    key: string;
    equals?: unknown;
  }) => Promise<{ version: number; isWritten: boolean; differs: boolean }>;
}

/** What a check can do on a scratch copy of the files, whose services are up. */
export interface SandboxInstruments {
  /** Runs bash in the check's folder, and reads its tests' results. `report` names the JUnit files that it writes. */
  run: (command: { run: string; report?: string }, timeoutMs: number) => Promise<CommandRun>;
  request: (request: HttpArguments, timeoutMs: number) => Promise<HttpAnswer>;
  /** Gives at most one row over `maxRows`. */
  query: (query: { database: string; query: string; maxRows: number }, timeoutMs: number) => Promise<Row[]>;
  /** Waits for a browser to show an element or a text, and takes a picture. */
  look: (page: { url: string; selector?: string; text?: string }, waitMs: number) => Promise<Sight>;
  attach: (name: string, mediaType: string, text: string) => Promise<Artifact>;
  /** How a text fails to match a regular expression, if it does. It ends in bounded time. */
  mismatch: (pattern: string, text: string) => string | undefined;
  digest: (value: unknown) => Hash;
}

export type Entry = { type: "file"; hash: Hash; size: number } | { type: "directory" | "link" };

export interface CommandRun extends Pick<CheckObservation, "exitCode" | "output" | "report" | "control" | "obstacles"> {
  /** Absent, like the exit code, if it timed out. */
  streams?: { stdout: string; stderr: string };
}

export interface HttpAnswer extends Pick<CheckObservation, "output" | "artifacts"> {
  status: number;
  /** How the body breaks a JSON Schema, if it does. */
  misfit: (schema: Record<string, unknown>) => string | undefined;
}

export type Row = Record<string, unknown>;

export type Sight = { finding: "visible" | "unpainted" | "absent"; picture: Artifact };
