import { execFileSync } from "node:child_process";
import {
  type BigIntStats,
  chmodSync,
  closeSync,
  constants,
  fchmodSync,
  fstatSync,
  lstatSync,
  openSync,
  readdirSync,
} from "node:fs";
import { errorCode, errorMessage, orUndefined } from "../../core/errors.ts";
import { type BytePath, displayPath, joinPath, pathBytes } from "../../core/tree.ts";

// The worker is not confined, and a command can turn any of its folders into a link at any moment: even a stopped one
// can have a timer wake it. So the worker never uses a path that leads through such a folder. It holds each folder that
// it enters, and names one entry of it at a time.

/** Linux's, which Node does not name. It needs no right to the file, and opens no FIFO or device. */
const O_PATH = 0o10000000;
const PATH_MAX = process.platform === "darwin" ? 1024 : 4096;
/** More than any path can have. Each level takes a descriptor. */
const MAX_DEPTH = 2500;

/** Opens what is there now: it follows no link, and does not wait for a FIFO's writer. */
export const READ_FLAGS = constants.O_RDONLY | constants.O_NOFOLLOW | constants.O_NONBLOCK;

/** For a folder whose contents a command can change. No command may be able to change the way to it. */
export function holdFolder(path: BytePath): Folder {
  const place = { absolute: path, path: "", depth: 0 };
  if (process.platform === "linux")
    return new ByDescriptor(place, openSync(pathBytes(path), O_PATH | constants.O_DIRECTORY));
  const stats = lstatSync(pathBytes(`${path}/.`), { bigint: true });
  return new ByWorkingDirectory(place, stats, orUndefined(() => process.cwd()) ?? "/");
}

/** For a folder of the user's, which no command can reach. A link that is there already is still not entered. */
export function usersFolder(path: BytePath): Folder {
  return new ByPath({ absolute: path, path: "", depth: 0 });
}

interface Place {
  /** Where it was when it was entered. */
  absolute: BytePath;
  /** The same, from the top of the walk. */
  path: BytePath;
  depth: number;
}

export abstract class Folder implements Disposable {
  constructor(protected readonly place: Place) {}

  /** A path to an entry that stays safe until this folder is disposed of. Undefined where the system has none. */
  abstract lastingPath(name: BytePath): Buffer | undefined;
  protected abstract open(path: Buffer, place: Place): Folder;
  protected abstract chmod(path: Buffer, mode: number): void;

  protected reach<Result>(name: BytePath, act: (path: Buffer) => Result): Result {
    return act(this.lastingPath(name) ?? changed());
  }

  [Symbol.dispose](): void {}

  /** From the top of the walk. */
  get path(): BytePath {
    return this.place.path;
  }

  /** Nothing in it can be entered. */
  get isDeepest(): boolean {
    return this instanceof ByDescriptor && this.place.depth >= MAX_DEPTH;
  }

  /** Calls `act` with a path to one entry. It must be done with that when it returns, and must follow no link there. */
  at<Result>(name: BytePath, act: (path: Buffer) => Result): Result {
    try {
      return this.reach(name, act);
    } catch (error) {
      const path = displayPath(name === "." ? this.place.absolute : `${this.place.absolute}/${name}`);
      const { path: used } = error as { path?: string };
      const message = errorMessage(error);
      const named = used === undefined ? `${message}: '${path}'` : message.replace(`'${used}'`, () => `'${path}'`);
      throw Object.assign(error as Error, { path, message: named });
    }
  }

  names(): BytePath[] {
    return this.at(".", (path) => readdirSync(path, "latin1"));
  }

  /** Refuses an entry whose whole path is too long, since few programs could open it. */
  stat(name: BytePath): BigIntStats {
    const isTooLong = this.place.absolute.length + 1 + name.length >= PATH_MAX;
    return this.at(name, (path) => (isTooLong ? tooLong() : lstatSync(path, { bigint: true })));
  }

  /** Fails with ENOTDIR on a link. */
  enter(name: BytePath): Folder {
    const { absolute, path, depth } = this.place;
    const place = { absolute: `${absolute}/${name}`, path: joinPath(path, name), depth: depth + 1 };
    return this.at(name, (reached) => (this.isDeepest ? tooLong() : this.open(reached, place)));
  }

  /** Goes down to the folder that holds `path`. */
  above<Result>(path: BytePath, act: (parent: Folder, name: BytePath) => Result): Result {
    const slash = path.indexOf("/");
    if (slash === -1) return act(this, path);
    using inner = this.enter(path.slice(0, slash));
    return inner.above(path.slice(slash + 1), act);
  }

  setMode(name: BytePath, mode: number): void {
    this.at(name, (path) => this.chmod(path, mode));
  }

  /** Adds the `needed` bits to an entry's mode, until the result is disposed of. */
  unlock(name: BytePath, stats: BigIntStats, needed: number): Disposable | undefined {
    const mode = Number(stats.mode) & 0o7777;
    if ((mode & needed) === needed) return undefined;
    this.setMode(name, mode | needed);
    return { [Symbol.dispose]: () => this.setMode(name, mode) };
  }
}

/** Node has no `openat`, but Linux looks a name up in the very folder that a descriptor in /proc holds. */
class ByDescriptor extends Folder {
  #isClosed = false;

  constructor(
    place: Place,
    private readonly fd: number,
  ) {
    super(place);
  }

  override lastingPath(name: BytePath): Buffer {
    // The number may be another folder's by now.
    if (this.#isClosed) throw new Error("The folder is closed");
    return pathBytes(`/proc/self/fd/${this.fd}/${name}`);
  }

  protected override open(path: Buffer, place: Place): Folder {
    return new ByDescriptor(place, openSync(path, O_PATH | constants.O_DIRECTORY | constants.O_NOFOLLOW));
  }

  protected override chmod(path: Buffer, mode: number): void {
    closing(openSync(path, O_PATH | constants.O_NOFOLLOW), (fd) =>
      fstatSync(fd).isSymbolicLink() ? changed() : chmodSync(`/proc/self/fd/${fd}`, mode),
    );
  }

  override [Symbol.dispose](): void {
    if (!this.#isClosed) closeSync(this.fd);
    this.#isClosed = true;
  }
}

/**
 * macOS has no /proc, and its O_NOFOLLOW_ANY guards `open` but not `unlink` or `readdir`. The working directory is the
 * one folder that Node can hold there. It is moved for a single synchronous call, which no other script can notice.
 */
class ByWorkingDirectory extends Folder {
  constructor(
    place: Place,
    private readonly identity: BigIntStats,
    private readonly wayBack: string,
  ) {
    super(place);
  }

  override lastingPath(): undefined {
    return undefined;
  }

  protected override reach<Result>(name: BytePath, act: (path: Buffer) => Result): Result {
    try {
      // In pieces, for a path that is too long for one call.
      for (const piece of this.place.absolute.match(/.{1,900}(\/+|$)/gs) ?? []) process.chdir(displayPath(piece));
      const { dev, ino } = lstatSync(".", { bigint: true });
      return dev === this.identity.dev && ino === this.identity.ino ? act(pathBytes(`./${name}`)) : changed();
    } finally {
      try {
        process.chdir(this.wayBack);
      } catch {
        process.chdir("/");
      }
    }
  }

  protected override open(path: Buffer, place: Place): Folder {
    return new ByWorkingDirectory(place, directoryAt(path), this.wayBack);
  }

  protected override chmod(path: Buffer, mode: number): void {
    try {
      closing(openSync(path, READ_FLAGS), (fd) => fchmodSync(fd, mode));
    } catch (error) {
      if (errorCode(error) !== "EACCES") throw error;
      // Node's `lchmod` opens the file too. Not execa, which would look the working directory up again by its path.
      execFileSync("/bin/chmod", ["-h", mode.toString(8), String(path)], { stdio: "ignore" });
    }
  }
}

class ByPath extends Folder {
  override lastingPath(name: BytePath): Buffer {
    return pathBytes(`${this.place.absolute}/${name}`);
  }

  protected override open(path: Buffer, place: Place): Folder {
    directoryAt(path);
    return new ByPath(place);
  }

  protected override chmod(path: Buffer, mode: number): void {
    chmodSync(path, mode);
  }
}

export function closing<Result>(fd: number, use: (fd: number) => Result): Result {
  try {
    return use(fd);
  } finally {
    closeSync(fd);
  }
}

function directoryAt(path: Buffer): BigIntStats {
  const stats = lstatSync(path, { bigint: true });
  return stats.isDirectory() ? stats : fail("ENOTDIR", "not a directory");
}

/** For an entry that is no longer of the kind that it was a moment ago. */
export function changed(): never {
  return fail("ESTALE", "replaced while Drover was using it");
}

function tooLong(): never {
  return fail("ENAMETOOLONG", "name too long");
}

function fail(code: string, problem: string): never {
  throw Object.assign(new Error(`${code}: ${problem}`), { code });
}
