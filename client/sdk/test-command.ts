import { existsSync, readdirSync, readFileSync, statSync } from "node:fs";
import { join } from "node:path";
import { z } from "zod";
import { parseJson } from "../../core/json.ts";

const Manifest = z.object({
  scripts: z.object({ test: z.string().regex(/\S/) }),
  packageManager: z.string().optional(),
});
const PYTHON_TEST = /^test.*\.py$|_test\.py$/;

/** The command that a project's own files say runs its tests, if they say so. */
export function findTestCommand(directory: string): string | undefined {
  const project = new Project(directory);
  return (
    nodeCommand(project) ??
    (project.has("Cargo.toml") ? "cargo test" : undefined) ??
    (project.has("go.mod") ? "go test ./..." : undefined) ??
    pythonCommand(project) ??
    (/^test *:(?!=)/m.test(project.read("Makefile")) ? "make test" : undefined)
  );
}

class Project {
  constructor(private readonly directory: string) {}

  has(path: string): boolean {
    return existsSync(join(this.directory, path));
  }

  read(path: string): string {
    const file = join(this.directory, path);
    return this.has(path) && statSync(file).isFile() ? readFileSync(file, "utf8") : "";
  }

  list(path: string): string[] {
    const folder = join(this.directory, path);
    return this.has(path) && statSync(folder).isDirectory() ? readdirSync(folder) : [];
  }
}

function nodeCommand(project: Project): string | undefined {
  const manifest = Manifest.safeParse(parseJson(project.read("package.json"))).data;
  if (manifest === undefined || manifest.scripts.test.includes("no test specified")) return undefined;
  if (project.has("pnpm-lock.yaml") || manifest.packageManager?.startsWith("pnpm@")) return "pnpm test";
  return project.has("yarn.lock") || manifest.packageManager?.startsWith("yarn@") ? "yarn test" : "npm test";
}

function pythonCommand(project: Project): string | undefined {
  const venv = [".venv", "venv"].find((folder) => project.has(`${folder}/bin/python`));
  const python = venv === undefined ? "python3" : `${venv}/bin/python`;
  const settings = ["pyproject.toml", "setup.cfg", "tox.ini", "requirements.txt", "requirements-dev.txt"];
  const namesPytest =
    ["pytest.ini", "conftest.py", "tests/conftest.py"].some((path) => project.has(path)) ||
    settings.some((path) => /\bpytest\b/.test(project.read(path)));
  if (namesPytest) return `${python} -m pytest`;

  for (const folder of ["tests", "test", "."]) {
    const tests = project.list(folder).filter((name) => PYTHON_TEST.test(name));
    if (tests.length === 0) continue;
    const isUnittest = (name: string) => name.startsWith("test") && /TestCase\b/.test(project.read(join(folder, name)));
    if (!tests.every(isUnittest)) return `${python} -m pytest`;
    const isPackage = folder === "." || project.has(`${folder}/__init__.py`);
    return `${python} -m unittest${isPackage ? "" : ` discover -s ${folder}`}`;
  }
  return undefined;
}
