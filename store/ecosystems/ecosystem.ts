import type { PackageClients } from "./clients.ts";
import type { Project } from "./project.ts";
import type { Provision } from "./provision.ts";
import type { User } from "./user.ts";

/**
 * All that Drover knows of one package manager or toolchain. A repository is not trusted: its files may choose among
 * the packages in the user's caches, but only the user's own settings say where those caches and registries are.
 */
export interface Ecosystem {
  /** A project uses it if one of its folders has an entry with such a name. Default: every project does. */
  markers?: RegExp;
  /** The user's variables that commands get too. */
  passes?: RegExp;
  /** Further variables that `provide` reads. */
  reads?: RegExp;
  /** Gives a run the user's installed packages, and a copy of their settings that holds no credential. */
  provide?: (run: Provision, project: Project, user: User) => void | Promise<void>;
  /** The URLs that the user's client fetches packages from. */
  registries?: (clients: PackageClients, project: Project, user: User) => Promise<string[]>;
  /** The folders that the project takes packages from, absolute. Those outside it need a grant. */
  linked?: (project: Project) => string[];
  /** How the client says that it lacks a package and cannot fetch it. */
  missing?: RegExp;
  /** Settings that the client looks for in every folder above the one that it runs in. */
  inherited?: string[];
  /** Folders of the private home in which the client keeps what it has fetched. */
  downloads?: string[];
  /** Those in which it keeps what it has built, and trusts over the source. */
  caches?: string[];
  /** They go by content, so the project's next run can start with them. */
  areCachesLasting?: true;
  /** The same in the project: `folders` beside a `manifest`, which `programs` make again if they are stale. */
  builds?: { manifest: RegExp; folders: string[]; programs: RegExp };
  /** Those of its `folders` in which a build leaves what it made of a file that is gone from `sources`. */
  staleOutput?: { manifest: string; sources: string; folders: string[] };
}
