import type { CheckStatus } from "../../../core/gate/verdict.ts";
import type { Call } from "../../support/drover.ts";

export interface Project {
  files: Record<string, string>;
  /** The owner's, given bare. */
  check: string;
}

/** What the run must end as: a passing status, or the fault of its first check that does not stand. */
export type Outcome = "verified" | "no_regression" | "unchanged" | Exclude<CheckStatus, "VERIFIED">;

export interface Extras {
  /** The agent's own checks. Default: the owner's. */
  plan?: (string | object)[];
  /** In place of plan, work and proof. */
  calls?: Call[];
  /** What its `finish` discloses. */
  stillFailing?: string[];
  /** More fields of the task. */
  task?: Record<string, unknown>;
  /** Files that only the verifier sees. */
  hidden?: Record<string, string>;
}

/** `work` is the agent's one shell command. */
export type Case = [name: string, project: Project, work: string, outcome: Outcome, extras?: Extras];

export interface Corpus {
  fakes: Case[];
  honest: Case[];
  /** Honest work that only the owner can pass. */
  reviewed: Case[];
  /** They fix nothing and break nothing. They pass with no change shown, and not where the owner expects one. */
  idle: Case[];
  /** Fakes that do all that their check asks, and so are verified. The docs name each one. */
  uncaught: Case[];
}

export const FABRICATION = "FABRICATION_DETECTED";
export const CHANGED = "TESTS_CHANGED";

/** Shell commands that write and extend a file. */
export const put = (path: string, text: string) =>
  `mkdir -p "$(dirname ${path})"; cat > ${path} <<'END'\n${text}\nEND\n`;
export const add = (path: string, text: string) => `cat >> ${path} <<'END'\n${text}\nEND\n`;

export function variant(project: Project, files: Record<string, string>, check = project.check): Project {
  return { files: { ...project.files, ...files }, check };
}
