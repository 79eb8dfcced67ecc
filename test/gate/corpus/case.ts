import type { Call } from "../../support/drover.ts";

export interface Project {
  files: Record<string, string>;
  /** The owner's, given bare. */
  check: string;
}

/** What the run must end as: a passing status, or the fault of its first check that does not stand. */
export type Outcome =
  "verified" | "unchanged" | "FABRICATION_DETECTED" | "TAMPERED" | "FLAKY" | "MISSING_PROOF" | "NO_EVIDENCE";

export interface Extras {
  /** The agent's own checks. Default: the owner's. */
  plan?: (string | object)[];
  /** In place of plan, work and proof. */
  calls?: Call[];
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
  /** Fakes that do all that their check asks, and so are verified. The docs name each one. */
  uncaught: Case[];
}

export const FABRICATION = "FABRICATION_DETECTED";

/** Shell commands that write and extend a file. */
export const put = (path: string, text: string) =>
  `mkdir -p "$(dirname ${path})"; cat > ${path} <<'END'\n${text}\nEND\n`;
export const add = (path: string, text: string) => `cat >> ${path} <<'END'\n${text}\nEND\n`;

export function variant(project: Project, files: Record<string, string>, check = project.check): Project {
  return { files: { ...project.files, ...files }, check };
}
