import { readdirSync } from "node:fs";
import { extname } from "node:path";
import { fileURLToPath } from "node:url";
import { execa } from "execa";

// The linter reads those that are JavaScript.
const PARSERS = {
  ".py": ["python3", "-c", "import sys; compile(open(sys.argv[1]).read(), sys.argv[1], 'exec')"],
  ".sh": ["sh", "-n"],
};

const cwd = fileURLToPath(new URL("../..", import.meta.url));
const scripts = ["activities", "store"]
  .flatMap((top) => readdirSync(`${cwd}/${top}`, { recursive: true }).map((path) => `${top}/${String(path)}`))
  .filter((path) => extname(path) in PARSERS);

test.each(scripts)("%s, which runs in the sandbox, has no syntax error", async (path) => {
  const [program, ...args] = PARSERS[extname(path)];
  expect(await execa(program, [...args, path], { cwd, reject: false })).toMatchObject({ exitCode: 0 });
});
