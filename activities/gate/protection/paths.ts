import { posix } from "node:path";

// What a path is to the gate, by default. Paths are relative to the workspace.

const TEST_FOLDER = /(^|\/)(tests?|specs?|e2e|testdata|__tests__|__mocks__|__snapshots__)(\/|$)/;
const TEST_NAME =
  /(^|\/)(tests?\.\w+|test[_-][^/]*\.\w+|[^/]*[._-](tests?|spec)\.\w+(\.snap)?|[^/]*Tests?\.(java|kt|cs|php))$/;
/** What tests load, and no runner does by itself. */
const TEST_SUPPORT =
  /(^|\/)((__)?(fixtures?|snapshots|goldens?)(__)?|testing|test[_-]?(utils?|helpers?|data|support|cases|resources|[Ff]ixtures))(\/|$)|\.(golden|snap)$/;
/** Rust is missing because its source names its test modules, and does not build without them. */
const DISCOVERED_CODE = /\.([cm]?[jt]sx?|py|go|rb|java|kt|groovy)$/;

export function isTestPath(path: string): boolean {
  return TEST_FOLDER.test(path) || TEST_NAME.test(path) || TEST_SUPPORT.test(path);
}

/** A runner loads such a file unasked, so a new one can change what the old tests see. */
export function isTestCode(path: string): boolean {
  return (TEST_FOLDER.test(path) || TEST_NAME.test(path)) && DISCOVERED_CODE.test(path);
}

/** Whether a file that is a test by its name alone, such as `api-spec.js`, is one that this source imports. */
export function isImportedBy(path: string, source: string): boolean {
  const { name } = posix.parse(path);
  if (TEST_FOLDER.test(path) || /^tests?$/.test(name)) return false;
  const namesIt = (line: string) => /\b(import|require|from)\b/.test(line) && line.split(/[^\w-]/).includes(name);
  return source.includes(name) && source.split("\n").some(namesIt);
}

export const MANIFEST =
  /^(package\.json|pyproject\.toml|setup\.(py|cfg)|Pipfile|requirements.*\.txt|Cargo\.toml|go\.mod|pom\.xml|build\.gradle(\.kts)?)$/;
export const LOCK_FILE = /^(package-lock\.json|npm-shrinkwrap\.json|pnpm-lock\.yaml|.*\.lock|go\.sum)$/;

/** Loaded by an interpreter or a runner from any folder. */
const HOOK = /^(conftest\.py|(site|user)customize(\.py)?|.*\.pth|\.?pytest\.(ini|toml)|\..*rc(\.\w+)?)$/;
/** The shapes that tools' settings have at the top of a project. */
const SETTINGS =
  /^(\..*|.*\.(config|conf|setup|workspace)\.\w+|[jt]sconfig.*\.json|.*\.(ini|cfg|toml)|(gnu)?makefile|justfile|noxfile\.py|mvnw|gradlew)$/i;
const NOT_SETTINGS = /^(\.git.*|\.env\..*|Cargo\.toml|(config|settings|app)\.\w+)$/;
/** Python looks in the project's folder first, so a new module with one of these names takes the runner's place. */
const RUNNER_MODULE = /^(unittest|doctest|_?pytest|pluggy|nose2?|tox|coverage|mypy|ruff|flake8|pylint)(\.pyc?)?$/;

/** Whether an entry of a folder tells tools how to run. A project's root has a manifest, or is where a check runs. */
export function isSetting(name: string, place: { isProjectRoot: boolean; isNew: boolean }): boolean {
  if (HOOK.test(name)) return true;
  return (
    place.isProjectRoot &&
    ((SETTINGS.test(name) && !NOT_SETTINGS.test(name)) || (place.isNew && RUNNER_MODULE.test(name)))
  );
}

/** The same for a folder at a project's root. */
export function isSettingsFolder(name: string, isNew: boolean): boolean {
  return /^(\.cargo|\.config|\.mvn|(site|user)customize)$/.test(name) || (isNew && RUNNER_MODULE.test(name));
}

export const PACKAGE_FOLDER = /^(node_modules|site-packages|dist-packages)$/;

/** What a check's command line says of files. */
export interface CommandPaths {
  /** Files that it runs, such as `a.js` in `node a.js`. */
  programs: Set<string>;
  /** Files that it is about, such as `.nvmrc` in `grep 22 .nvmrc`. */
  subjects: Set<string>;
  /** It only reads code, so test files are what it judges and not what it judges by. */
  isStatic: boolean;
}

const INTERPRETER = /(^|\/)(node|tsx|python[\d.]*|ruby|bash|sh)$/;
/** Named one by one, since a program that is not known here may be a test runner. */
const STATIC_TOOL =
  /^(eslint|prettier|biome|oxlint|stylelint|tsc|ruff|black|isort|flake8|pylint|mypy|pyright|gofmt|golangci-lint|go vet|cargo (fmt|clippy))( |$)/;
const LAUNCHER = /^(\S*\/)?((npx|pnpm exec|uv run|poetry run|python[\d.]* -m) )?/;
const CHECKER_NAME = /(^|[/._-])(checks?|verify|validate|lint|tests?|ci)([._-][^/]*)?$/;

/** Follows `npm test` and its like into the scripts of package.json. The command runs in `folder`. */
export function commandPathsOf(command: string, scripts: Record<string, string>, folder = "."): CommandPaths {
  const commandPaths: CommandPaths = { programs: new Set(), subjects: new Set(), isStatic: command !== "" };
  // A set visits what is added while it is read, and each line once.
  const lines = new Set([command]);
  for (const words of commandsOf(lines)) {
    const isScript = (word: string) =>
      /^(npm|pnpm|yarn|bun|corepack)$/.test(words[0] ?? "") && Object.hasOwn(scripts, word);
    commandPaths.isStatic &&=
      words.length === 0 || words.some(isScript) || STATIC_TOOL.test(words.join(" ").replace(LAUNCHER, ""));
    for (const [index, word] of words.entries()) {
      const before = words[index - 1];
      if (isScript(word)) for (const name of [`pre${word}`, word, `post${word}`]) lines.add(scripts[name] ?? "");
      else if (before === undefined || INTERPRETER.test(before)) commandPaths.programs.add(posix.join(folder, word));
      else if (!/^(-c|-p|--config|--project|--rcfile)$/.test(before))
        commandPaths.subjects.add(posix.join(folder, word));
    }
  }
  return commandPaths;
}

function* commandsOf(lines: Set<string>): Generator<string[]> {
  for (const line of lines) {
    for (const part of line.split(/[;&|()\n]+/)) yield part.match(/[^\s"'=<>]+/g) ?? [];
  }
}

/** A program that the check runs may be the work itself. Only its name can say that it is the judge. */
export function isChecker(path: string, { programs }: CommandPaths): boolean {
  return programs.has(path) && CHECKER_NAME.test(path);
}
