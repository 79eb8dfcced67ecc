import { existsSync } from "node:fs";
import { join, relative } from "node:path";
import { isWithin } from "../../core/paths.ts";
import { type Condition, type ProjectEnvironment, WORKSPACE } from "../../core/sandbox/environment.ts";
import { entriesOf, namesIn, textAt } from "./disk.ts";
import type { Project } from "./project.ts";
import { hasSecretUrl } from "./settings.ts";
import type { PackageClients, User } from "./user.ts";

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

export type HomeEntry = { target: string } | { text: string; mode: number } | { isFolder: true };

/** Collects what the ecosystems give a run. A `place` is a path in its private home. */
export class Provision {
  readonly environment: ProjectEnvironment = {
    readable: [],
    hidden: [],
    toolchains: [],
    path: [],
    variables: [],
    tmpLinks: {},
    notes: [],
  };
  readonly home = new Map<string, HomeEntry>();
  readonly rewritten = new Map<string, string>();

  constructor(private readonly workspace: string) {}

  /** Shows a path of the user's read-only, and says whether it exists. */
  show(path: string): boolean {
    const exists = existsSync(path);
    if (exists && !this.environment.readable.includes(path)) this.environment.readable.push(path);
    return exists;
  }

  hide(path: string): void {
    if (existsSync(path)) this.environment.hidden.push(path);
  }

  /** Hides the files with such a name, at any depth of a cache, in which a client has noted a URL with a credential. */
  hideSecretUrls(folder: string, name: RegExp): void {
    for (const entry of entriesOf(folder)) {
      const path = join(folder, entry.name);
      if (entry.isDirectory()) this.hideSecretUrls(path, name);
      // Java's property files escape the colons.
      else if (name.test(entry.name) && hasSecretUrl(textAt(path).replaceAll("\\:", ":"))) this.hide(path);
    }
  }

  /** Shows a folder of programs with all that they need. */
  toolchain(folder: string): void {
    if (existsSync(folder)) this.environment.toolchains.push(folder);
  }

  /** `folder` may start with `HOME`. */
  putOnPath(folder: string): void {
    this.environment.path.push(folder);
  }

  /** Replaces whatever a variable has so far. */
  reset(name: string, value: string): void {
    this.environment.variables = this.environment.variables.filter((each) => each.name !== name);
    this.set(name, value);
  }

  /** Adds to a variable. A path in the user's project comes to mean the run's copy. */
  set(name: string, value: string, when?: Condition): void {
    const inCopy = (part: string) =>
      isWithin(part, this.workspace) ? WORKSPACE + part.slice(this.workspace.length) : part;
    this.environment.variables.push({ name, value: value.split(":").map(inCopy).join(":"), when });
  }

  /** For a cache that a tool insists on keeping in TMPDIR, which no two checks share. */
  keepFromTmp(name: string, place: string): void {
    this.home.set(place, { isFolder: true });
    this.environment.tmpLinks[name] = place;
  }

  note(text: string): void {
    this.environment.notes.push(text);
  }

  write(place: string, text: string, mode = 0o644): void {
    if (text !== "") this.home.set(place, { text, mode });
  }

  /** Changes an installed file in the run's copy of the project. `path` is the user's. */
  rewrite(path: string, text: string): void {
    this.rewritten.set(relative(this.workspace, path), text);
  }

  link(place: string, target: string): void {
    this.home.set(place, { target });
  }

  /**
   * Makes a private cache whose entries, those of `paths` that exist, are links into the user's. A tool
   * finds the user's packages there and can add its own beside them, with nothing copied and nothing mounted.
   */
  linkEntries(place: string, source: string, paths = namesIn(source)): void {
    const found = paths.filter((path) => !path.split("/").includes("..") && existsSync(join(source, path)));
    if (found.length > 0) this.show(source);
    for (const path of found) this.link(join(place, path), join(source, path));
  }
}
