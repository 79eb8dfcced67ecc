import { accessSync, constants, existsSync } from "node:fs";
import { homedir } from "node:os";
import { dirname, join, relative } from "node:path";
import { z } from "zod";
import { orUndefined } from "../../core/errors.ts";
import type { CommandCheck } from "../../core/gate/checks/command.ts";
import { parseJson } from "../../core/json.ts";
import { foldersUpFrom } from "../../core/task/folder.ts";
import { union } from "../../core/task/merge.ts";
import { shellWord } from "../../core/text.ts";
import { byVersion, captures, glob, namesIn, textAt } from "../../store/ecosystems/disk.ts";
import { Project } from "../../store/ecosystems/project.ts";
import type { Variables } from "../../store/settings/credentials.ts";
import type { WorkspaceLocation } from "./location.ts";

/**
 * The check that a project's own files say runs its tests: those of the nearest project at or above the folder where
 * commands start. It only reads, since the repository is not trusted to run on the host.
 */
export function findTestCheck(
  { workspacePath, folder = "." }: WorkspaceLocation,
  env: Variables,
): CommandCheck | undefined {
  for (const each of new Folder(workspacePath, folder, env).lineage) {
    for (const find of [nodeTests, cargoTests, goTests, jvmTests, pythonTests, makeTests]) {
      const found = find(each);
      if (found === undefined) continue;
      const { run, from } = typeof found === "string" ? { run: found, from: each } : found;
      return { type: "command", run, ...(from.name !== folder && { folder: from.name }) };
    }
  }
  return undefined;
}

/** Projects in these show or test the repository's own. */
const SAMPLES = /(^|\/)(examples?|samples?|demos?|templates?|docs?|tests?|bench\w*|third_party)(\/|$)/;
const MANIFESTS =
  /^(package\.json|Cargo\.toml|go\.mod|pom\.xml|(build|settings)\.gradle(\.kts)?|pyproject\.toml|setup\.py)$/;

/**
 * The checks of the whole workspace, for a run at its root: the root's own or else those of the topmost projects in
 * it, and the one for the folder where the user is.
 */
export function findAllTestChecks({ workspacePath, folder }: WorkspaceLocation, env: Variables): CommandCheck[] {
  const checkOf = (start = ".") => {
    const check = findTestCheck({ workspacePath, folder: start }, env);
    return check ? [{ folder: start, ...check }] : [];
  };
  const projects = () =>
    new Project(workspacePath)
      .find(MANIFESTS)
      .map((manifest) => relative(workspacePath, dirname(manifest)))
      .filter((name) => name !== "" && !SAMPLES.test(name))
      .flatMap(checkOf)
      .filter((check, _, all) => !all.some((above) => check.folder.startsWith(`${above.folder}/`)));
  const root = checkOf();
  return union(root.length > 0 ? root : projects(), checkOf(folder)) ?? [];
}

/** A command for the folder that was asked about, or for another. */
type Found = string | { run: string; from: Folder } | undefined;

class Folder {
  readonly path: string;

  /** `name` is relative to `root`. */
  constructor(
    private readonly root: string,
    readonly name: string,
    readonly env: Variables,
  ) {
    this.path = join(root, name);
  }

  /** This one, and those above it in the workspace. */
  get lineage(): Folder[] {
    return foldersUpFrom(this.name).map((name) => new Folder(this.root, name, this.env));
  }

  has(...paths: string[]): boolean {
    return paths.some((path) => existsSync(join(this.path, path)));
  }

  read(path: string): string {
    return textAt(join(this.path, path));
  }

  /** How a command in this folder names a file of another. */
  pathTo(other: Folder, file: string): string {
    return shellWord(relative(this.path, join(other.path, file)));
  }

  isInstalled(program: string): boolean {
    return (this.env.PATH ?? "").split(":").some((entry) => entry !== "" && isExecutable(join(entry, program)));
  }
}

function isExecutable(path: string): boolean {
  return orUndefined(() => accessSync(path, constants.X_OK) ?? true) ?? false;
}

const Manifest = z.object({
  scripts: z
    .object({ test: z.string().regex(/\S/) })
    .optional()
    .catch(undefined),
  packageManager: z.string().optional().catch(undefined),
});
const LOCK_FILES = {
  pnpm: ["pnpm-lock.yaml", "pnpm-workspace.yaml"],
  bun: ["bun.lock", "bun.lockb"],
  yarn: ["yarn.lock"],
  npm: ["package-lock.json", "npm-shrinkwrap.json"],
};

function manifestOf(folder: Folder): z.infer<typeof Manifest> | undefined {
  return Manifest.safeParse(parseJson(folder.read("package.json"))).data;
}

function nodeTests(folder: Folder): Found {
  const manifest = manifestOf(folder);
  if (manifest === undefined) return undefined;
  // A package of a workspace has its lock file at the top.
  const manager = folder.lineage.map(managerOf).find(Boolean) ?? "npm";
  const hasScript = manifest.scripts !== undefined && !manifest.scripts.test.includes("no test specified");
  if (manager !== "bun") return hasScript ? `${manager} test` : undefined;
  // `bun test` is Bun's own runner, and ignores the script.
  if (hasScript) return "bun run test";
  const names = [".", "src", "test", "tests", "__tests__"].flatMap((each) => namesIn(join(folder.path, each)));
  return names.some((name) => /[._](test|spec)\.[cm]?[jt]sx?$/.test(name)) ? "bun test" : undefined;
}

function managerOf(folder: Folder): string | undefined {
  const declared = /^(npm|pnpm|yarn|bun)@/.exec(manifestOf(folder)?.packageManager ?? "")?.[1];
  if (declared === undefined) return Object.entries(LOCK_FILES).find(([, files]) => folder.has(...files))?.[0];
  const needsCorepack = /pnpm|yarn/.test(declared) && !folder.isInstalled(declared) && folder.isInstalled("corepack");
  return needsCorepack ? `corepack ${declared}` : declared;
}

function cargoTests(folder: Folder): Found {
  if (!folder.has("Cargo.toml")) return undefined;
  // Where the top of a workspace is a package itself, Cargo's default leaves the members' tests out.
  const manifest = folder.read("Cargo.toml");
  const hidesMembers =
    /^\[package\]/m.test(manifest) && /^members *=/m.test(manifest) && !/^default-members/m.test(manifest);
  return hidesMembers ? "cargo test --workspace" : "cargo test";
}

function goTests(folder: Folder): Found {
  return folder.has("go.mod") ? "go test ./..." : undefined;
}

function makeTests(folder: Folder): Found {
  return /^test *:(?!=)/m.test(folder.read("Makefile")) ? "make test" : undefined;
}

const GRADLE_SETTINGS = ["settings.gradle", "settings.gradle.kts"];

function jvmTests(folder: Folder): Found {
  const hasGradle = folder.has("build.gradle", "build.gradle.kts", ...GRADLE_SETTINGS);
  // Of two builds, the one that the user has run has its dependencies in the cache.
  const usesGradle = hasGradle && (!folder.has("pom.xml") || (folder.has(".gradle") && !folder.has("target")));
  if (usesGradle) return `${launcherOf(folder, GRADLE)} test`;
  if (!folder.has("pom.xml")) return undefined;
  // On its own, a module would take its siblings from the cache, as they were last installed.
  const reactor = folder.lineage.reduce((module, above) => (listsModule(above, module) ? above : module));
  // From the top, Maven reads every module, and so needs what the user may never have fetched.
  const top = needsSibling(folder) ? reactor : folder;
  const narrowed = top.name === folder.name ? "" : ` -pl ${top.pathTo(folder, ".")} -am`;
  return { run: `${launcherOf(top, MAVEN)} test${narrowed}`, from: top };
}

/** Whether it, or a parent that it inherits from, names an artifact of their own group. */
function needsSibling(module: Folder): boolean {
  const poms = module.lineage.map((each) => each.read("pom.xml").replace(/<!--[^]*?-->/g, ""));
  const used = poms.map((pom) => pom.replace(/<(dependency|plugin)Management>[^]*?<\/\1Management>/g, ""));
  const groupsIn = (text: string) => captures(text, /<groupId>\s*([^<\s]+)/g);
  const own = poms.flatMap((pom) => groupsIn(pom.split(/<dependenc|<build/)[0] ?? ""));
  return used
    .flatMap((pom) => captures(pom, /<(?:dependency|plugin|path)>([^]*?)<\/(?:dependency|plugin|path)>/g))
    .flatMap(groupsIn)
    .some((group) => group.startsWith("${") || own.includes(group));
}

function listsModule(parent: Folder, module: Folder): boolean {
  const listed = captures(parent.read("pom.xml").replace(/<!--[^]*?-->/g, ""), /<module>\s*([^<]+?)\s*<\/module>/g);
  return listed.some((path) => relative(join(parent.path, path), module.path) === "");
}

const MAVEN = {
  program: "mvn",
  wrapper: "mvnw",
  properties: ".mvn/wrapper/maven-wrapper.properties",
  home: { variable: "MAVEN_USER_HOME", otherwise: ".m2" },
};
const GRADLE = {
  program: "gradle",
  wrapper: "gradlew",
  properties: "gradle/wrapper/gradle-wrapper.properties",
  home: { variable: "GRADLE_USER_HOME", otherwise: ".gradle" },
};

/** The project's wrapper, unless it has yet to download its version and the user has the program itself. */
function launcherOf(folder: Folder, { program, wrapper, properties, home }: typeof MAVEN): string {
  const top = folder.lineage.find((each) => each.has(wrapper));
  if (top === undefined) return program;
  const { env } = folder;
  const [version] = captures(top.read(properties), /^distributionUrl.*\/([^/\s]+?)(?:-bin|-all)?\.(?:zip|tar\.gz)/gm);
  const downloads = join(env[home.variable] || join(env.HOME ?? homedir(), home.otherwise), "wrapper/dists");
  const isReady =
    version === undefined || namesIn(downloads).some((name) => name.replace(/-(bin|all)$/, "") === version);
  if (!isReady && folder.isInstalled(program)) return program;
  if (!isExecutable(join(top.path, wrapper))) return `bash ${folder.pathTo(top, wrapper)}`;
  return top.name === folder.name ? `./${wrapper}` : folder.pathTo(top, wrapper);
}

const PYTHON_MANIFESTS = ["pyproject.toml", "setup.py", "setup.cfg", "tox.ini", "pytest.ini"];
const PYTHON_SETTINGS = [...PYTHON_MANIFESTS, "requirements.txt", "requirements-dev.txt"];
const PYTHON_TEST = /^test.*\.py$|_test\.py$/;

function pythonTests(folder: Folder): Found {
  // Such as `tests/`, whose imports and settings start at the project above it.
  const isPart = !folder.has(...PYTHON_SETTINGS) && folder.lineage.some((each) => each.has(...PYTHON_MANIFESTS));
  const runner = isPart ? undefined : pythonRunnerOf(folder);
  return runner && `${pythonOf(folder)} -m ${runner}`;
}

function pythonRunnerOf(folder: Folder): string | undefined {
  const namesPytest =
    folder.has("pytest.ini", "conftest.py", "tests/conftest.py") ||
    PYTHON_SETTINGS.some((path) => /\bpytest\b/.test(folder.read(path)));
  if (namesPytest) return "pytest";

  for (const place of ["tests", "test", "."]) {
    const tests = namesIn(join(folder.path, place)).filter((name) => PYTHON_TEST.test(name));
    if (tests.length === 0) continue;
    const isUnittest = (name: string) => name.startsWith("test") && /TestCase\b/.test(folder.read(join(place, name)));
    if (!tests.every(isUnittest)) return "pytest";
    const isPackage = place === "." || folder.has(`${place}/__init__.py`);
    return `unittest${isPackage ? "" : ` discover -s ${place}`}`;
  }
  return undefined;
}

/** The interpreter of the nearest environment. */
function pythonOf(folder: Folder): string {
  for (const each of folder.lineage) {
    const venv = [".venv", "venv"].find((name) => each.has(`${name}/bin/python`));
    // A sync could undo what the user chose to install, and needs the network to rebuild the project.
    if (each.has("uv.lock") && venv !== "venv" && folder.isInstalled("uv"))
      return `uv run${venv ? " --no-sync" : ""} python`;
    if (venv !== undefined) {
      const bin = folder.pathTo(each, `${venv}/bin`);
      // Tests call the project's own commands by name.
      const hasCommands = PYTHON_MANIFESTS.some((name) =>
        /^\[[\w.]+\.scripts\]|console_scripts/m.test(folder.read(name)),
      );
      return `${hasCommands ? `PATH="$PWD/${bin}:$PATH" ` : ""}${bin}/python`;
    }
    if (each.has("poetry.lock") && folder.isInstalled("poetry")) return "poetry run python";
    const [tox] = glob(each.path, ".tox", /^py/, "bin", "pytest").sort(byVersion).reverse();
    if (tox !== undefined) {
      // tox has installed a copy of the project, which must not stand in for the source.
      const source = folder.has("src") ? 'PYTHONPATH="src:$PYTHONPATH" ' : "";
      return `${source}${folder.pathTo(each, join(dirname(tox), "python"))}`;
    }
  }
  return "python3";
}
