import { basename, dirname, isAbsolute, join } from "node:path";
import { ancestorsOf, isWithin } from "../../core/paths.ts";
import type { ProjectEnvironment } from "../../core/sandbox/environment.ts";
import { entriesOf } from "../../store/ecosystems/disk.ts";
import { type Link, resolveLinks, statsOf } from "./paths.ts";

/** What the programs in PREFIX/bin need from PREFIX. Not `etc`, where npm keeps tokens. */
const PREFIX_PARTS = ["lib", "lib64", "libexec", "include", "share", "pyvenv.cfg", "boot", "conf/logging"];
/** A prefix with one of these is an installation and nothing else: Go, a JDK, conda, pyenv and its kin. */
const INSTALLATION_MARKS = ["pkg/tool", "lib/jvm.cfg", "conda-meta", "shims"];
/** No folder that is or holds one of these is shown, whatever PATH says. */
const PRIVATE_IN_HOME = [
  ".ssh",
  ".gnupg",
  ".aws",
  ".config",
  ".cache",
  ".local/share",
  ".cargo/credentials.toml",
  ".claude/.credentials.json",
  ".codex/auth.json",
];
const PRIVATE_ON_HOST = ["/home", "/root", "/tmp", "/var/tmp", "/var/lib", "/run/user", "/mnt", "/media", "/srv"];
/** The sandbox has its own. */
const RESERVED = ["/proc", "/sys", "/dev", "/drover"];
/** Their thousands of links stay within the system. */
const DISTRIBUTION_FOLDERS = ["/usr/bin", "/usr/sbin", "/bin", "/sbin"];

interface Toolchains {
  /** Folders and files to show read-only, free of links. */
  paths: Set<string>;
  links: Link[];
  environment: Record<string, string>;
}

interface Search {
  path: string;
  /** Free of links, as are the others. */
  home: string;
  /** Where the sandbox shows the run's files in place of the host's. */
  workspacePaths: string[];
  /** What the project's ecosystems ask for. It is held to the same rules as PATH. */
  environment?: Pick<ProjectEnvironment, "readable" | "toolchains">;
}

/** Finds what the programs on a PATH and the worker's own Node need in order to run, and as little else as it can. */
export function findToolchains(search: Search): Toolchains {
  const finder = new Finder(search);
  for (const entry of search.path.split(":").filter(isAbsolute)) finder.addPathEntry(entry);
  finder.addLinkedProgram(process.execPath);
  for (const folder of search.environment?.toolchains ?? []) finder.addPathEntry(folder);
  for (const path of search.environment?.readable ?? []) finder.show(path);
  return finder.found;
}

class Finder {
  readonly found: Toolchains = { paths: new Set(), links: [], environment: {} };
  readonly #private: string[];
  readonly #visited = new Set<string>();

  constructor(private readonly search: Search) {
    const inHome = PRIVATE_IN_HOME.map((name) => resolveLinks(join(search.home, name)).path);
    this.#private = [search.home, ...inHome, ...PRIVATE_ON_HOST, ...search.workspacePaths];
  }

  addPathEntry(entry: string): void {
    const { path, links, stats } = resolveLinks(entry);
    const inWorkspace = [...links.map((link) => link.path), path].find((step) => this.#isInWorkspace(step));
    if (inWorkspace !== undefined) {
      this.found.links.push(...links);
      if (inWorkspace === path) this.#addVenvInterpreter(path);
    } else if (stats?.isDirectory() === true && this.#mayShow(path)) {
      this.found.links.push(...links);
      this.#addProgramFolder(path);
    }
  }

  #isInWorkspace(path: string): boolean {
    return this.search.workspacePaths.some((original) => isWithin(path, original));
  }

  #mayShow(path: string): boolean {
    if (this.#private.some((secret) => isWithin(secret, path))) return false;
    return !this.#isInWorkspace(path) && !RESERVED.some((folder) => isWithin(path, folder));
  }

  show(wanted: string): boolean {
    const { path, links, stats } = resolveLinks(wanted);
    if (stats === undefined || !this.#mayShow(path)) return false;
    this.found.paths.add(path);
    this.found.links.push(...links);
    return true;
  }

  #addProgramFolder(folder: string): void {
    if (this.#visited.has(folder) || !this.show(folder)) return;
    this.#visited.add(folder);
    const prefix = dirname(folder);
    if (basename(prefix) === "node_modules") this.show(prefix);
    if (["bin", "sbin", "shims"].includes(basename(folder))) this.#addPrefix(prefix);
    if (statsOf(join(folder, "rustup")) !== undefined) this.#addRustup(prefix);
    // After `pip install`, pyenv rewrites its shims, and fails since they are read-only. Bash prefers a function.
    if (basename(folder) === "shims" && basename(prefix).includes("pyenv"))
      this.found.environment["BASH_FUNC_pyenv-rehash%%"] = "() { :; }";
    if (DISTRIBUTION_FOLDERS.includes(folder)) return;
    for (const entry of entriesOf(folder)) if (entry.isSymbolicLink()) this.addLinkedProgram(join(folder, entry.name));
  }

  #addPrefix(prefix: string): void {
    if (prefix === this.search.home) return;
    const isInstallation = INSTALLATION_MARKS.some((mark) => statsOf(join(prefix, mark)) !== undefined);
    if (isInstallation && this.show(prefix)) return;
    for (const part of PREFIX_PARTS) this.show(join(prefix, part));
  }

  /** rustup looks for its toolchains under HOME, which is another folder in the sandbox. */
  #addRustup(cargoHome: string): void {
    const beside = join(dirname(cargoHome), basename(cargoHome).replace("cargo", "rustup"));
    const candidates = [beside, join(this.search.home, ".rustup")];
    const rustupHome = candidates.find((path) => statsOf(join(path, "toolchains")) !== undefined);
    if (rustupHome !== undefined && this.show(rustupHome)) this.found.environment.RUSTUP_HOME ??= rustupHome;
  }

  /** pipx, uv and npm put a link on PATH and the program elsewhere. */
  addLinkedProgram(link: string): void {
    const { path, links, stats } = resolveLinks(link);
    if (stats?.isFile() !== true || (stats.mode & 0o111) === 0 || !this.show(path)) return;
    this.found.links.push(...links);
    const packages = ancestorsOf(path).find((folder) => basename(folder) === "node_modules");
    if (packages !== undefined) this.show(packages);
    else if (basename(dirname(path)) === "bin") this.#addProgramFolder(dirname(path));
  }

  /** A repository's links are not trusted to choose what is shown, but a venv is useless without its Python. */
  #addVenvInterpreter(folder: string): void {
    const link = join(folder, "python");
    if (/\/bin\/python[\d.]*$/.test(resolveLinks(link).path)) this.addLinkedProgram(link);
  }
}
