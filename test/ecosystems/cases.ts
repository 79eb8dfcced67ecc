import { PNPM_VERSION } from "./registry.ts";

/** Stands wherever a user keeps a credential. */
export const SECRET = "hunter2hunter2hunter2";

export interface Case {
  /** Those on the user's PATH, by their names in tools.ts. */
  tools: string[];
  /** In the user's home. `REGISTRY` stands for its URL, and `LOGIN` for the same with a password. */
  settings?: Record<string, string>;
  /** `HOME` stands for the user's. */
  variables?: Record<string, string>;
  files: Record<string, string>;
  /** What the user has run. */
  install: string;
  /** Prints "older". */
  use: string;
  /** Fetches another package, and prints "newer". */
  add?: string;
}

const NPMRC = { ".npmrc": `registry=REGISTRY/npm/\r\n//127.0.0.1/:_authToken=${SECRET}\r\naudit=false\r\n` };
const manifest = (more = {}) => JSON.stringify({ name: "app", scripts: { test: "node -r older -e 0" }, ...more });
const PIP_CONF = { ".config/pip/pip.conf": "[global]\nindex-url = LOGIN/pypi\n" };

/** A build back end that needs a package from the index, as every real one does. */
const BACKEND = `import os, zipfile, older
def build_editable(folder, config_settings=None, metadata_directory=None):
    name = "app-1.0-py3-none-any.whl"
    with zipfile.ZipFile(os.path.join(folder, name), "w") as wheel:
        wheel.writestr("app.pth", os.path.abspath("src"))
        wheel.writestr("app-1.0.dist-info/METADATA", "Metadata-Version: 2.1\\nName: app\\nVersion: 1.0\\n")
        wheel.writestr("app-1.0.dist-info/WHEEL", "Wheel-Version: 1.0\\nRoot-Is-Purelib: true\\nTag: py3-none-any\\n")
        wheel.writestr("app-1.0.dist-info/RECORD", "app.pth,,\\n")
    return name
`;
const PYPROJECT = '[project]\nname = "app"\nversion = "1.0"\nrequires-python = ">=3.9"\ndependencies = ["older"]\n';
const EDITABLE = {
  "pyproject.toml": `${PYPROJECT}[build-system]\nrequires = ["older"]\nbuild-backend = "backend"\nbackend-path = ["."]\n`,
  "backend.py": BACKEND,
  "src/app/__init__.py": "import older",
};
const pom = (
  parent,
) => `<project><modelVersion>4.0.0</modelVersion><artifactId>app</artifactId><name>\${project.parent.artifactId}</name>
  <parent><groupId>example</groupId><artifactId>${parent}</artifactId><version>1</version><relativePath/></parent></project>`;
const mavenSettings = (url) => `<?xml version="1.0"?><settings xmlns="http://maven.apache.org/SETTINGS/1.0.0">
  <servers><server><id>company</id><username>me</username><password>${SECRET}</password></server></servers>
  <mirrors><mirror><id>company</id><mirrorOf>*</mirrorOf><url>${url}/maven</url></mirror></mirrors></settings>`;
const BUILDING = "mvn -B validate >out.log 2>&1 || cat out.log; sed -n 's/.*Building \\([a-z]*\\) 1/\\1/p' out.log";
const gradleBuild = (name) => `repositories { maven { url = "REGISTRY/maven"; allowInsecureProtocol = true } }
configurations { create("shown") }
dependencies { shown "example:${name}:1@pom" }
tasks.register("show") { def files = configurations.shown; doLast { println files.singleFile.name - "-1.pom" } }
`;
/** Even a daemon that serves one build outlives its client, and writes to the home as it stops. Its log names it. */
const UNTIL_DAEMON_EXITS = `pid=$(basename "$GRADLE_USER_HOME"/daemon/*/daemon-*.out.log | tr -dc 0-9); test -n "$pid"
while grep -qs . "/proc/$pid/cmdline"; do sleep 0.05; done`;

export const CASES: Record<string, Case> = {
  npm: {
    tools: ["node"],
    settings: NPMRC,
    files: { "package.json": manifest() },
    install: "npm install older",
    use: "npm ci --silent && npm test --silent",
    add: "npm install --silent newer && node -r newer -e 0",
  },
  "pnpm through corepack": {
    tools: ["node"],
    settings: NPMRC,
    variables: { COREPACK_NPM_REGISTRY: "LOGIN/npm", COREPACK_INTEGRITY_KEYS: "0" },
    files: { "package.json": manifest({ packageManager: `pnpm@${PNPM_VERSION}` }) },
    install: "corepack pnpm add older",
    use: "corepack pnpm --silent test",
    add: "corepack pnpm add newer >&2 && node -r newer -e 0",
  },
  "Yarn with Plug'n'Play": {
    tools: ["node", "yarn"],
    settings: {
      ".yarnrc.yml": `npmRegistryServer: REGISTRY/npm\nnpmAuthToken: ${SECRET}\nunsafeHttpWhitelist: [127.0.0.1]\n`,
    },
    files: { "package.json": manifest(), "yarn.lock": "" },
    install: "yarn add older",
    use: "yarn test",
    add: "yarn add newer >&2 && yarn node -r newer -e 0",
  },
  Bun: {
    tools: ["bun"],
    settings: { ".bunfig.toml": `[install]\nregistry = { url = "REGISTRY/npm/", token = "${SECRET}" }\n` },
    files: { "package.json": manifest(), "a.js": 'require("older")', "b.js": 'require("newer")' },
    install: "bun add older",
    use: "rm -r node_modules && bun install --silent && bun a.js",
    add: "bun add --silent newer && bun b.js",
  },
  "pip, in an active environment outside the project": {
    tools: ["poetry"],
    settings: { ...PIP_CONF, keys: `export KEY=${SECRET}\n`, "envs/app/bin/postactivate": `export KEY=${SECRET}\n` },
    variables: { VIRTUAL_ENV: "HOME/envs/app", PATH: "HOME/envs/app/bin" },
    files: EDITABLE,
    install: `python3 -m venv ~/envs/app && ~/envs/app/bin/pip install older -e . && cat ~/keys >> ~/envs/app/bin/activate`,
    use: `. "$VIRTUAL_ENV/bin/activate" && python -c 'import app'`,
    add: "pip install -q newer && python -c 'import newer'",
  },
  "pip, in the user site": {
    tools: ["poetry"],
    settings: PIP_CONF,
    files: EDITABLE,
    install: "pip install --user older -e .",
    use: "python3 -c 'import app'",
    add: "pip install -q --user newer && python3 -c 'import newer'",
  },
  uv: {
    tools: ["uv", "poetry"],
    settings: { ".config/uv/uv.toml": '[[index]]\nurl = "LOGIN/pypi"\ndefault = true\n' },
    files: EDITABLE,
    install: "uv sync",
    use: "uv run python -c 'import app'",
    add: "uv add -q newer && uv sync -q && uv run python -c 'import newer'",
  },
  "uv, from its cache": {
    tools: ["uv", "poetry"],
    settings: { ".config/uv/uv.toml": '[[index]]\nurl = "LOGIN/pypi"\ndefault = true\n' },
    files: EDITABLE,
    install: "uv sync && rm -r .venv",
    use: "uv run -q python -c 'import app'",
  },
  Poetry: {
    tools: ["poetry"],
    settings: { ".config/pypoetry/auth.toml": `[pypi-token]\npypi = "${SECRET}"\n` },
    variables: { POETRY_KEYRING_ENABLED: "false" },
    files: {
      "pyproject.toml": `${PYPROJECT}[[tool.poetry.source]]\nname = "company"\nurl = "REGISTRY/pypi"\n`,
      "src/app/__init__.py": "import older",
    },
    install: "poetry install",
    use: "poetry run python -c 'import app'",
    add: "poetry add newer >&2 && poetry run python -c 'import newer'",
  },
  Go: {
    tools: ["go"],
    settings: {
      ".config/go/env": "GOPROXY=REGISTRY/go\nGOSUMDB=off\nGOFLAGS=-modcacherw\n",
      ".netrc": `machine a password ${SECRET}`,
    },
    files: {
      "go.mod": "module app\ngo 1.21\n",
      "main.go": 'package main\nimport "example.com/older"\nfunc main() { println(older.Name) }\n',
    },
    install: "go mod tidy",
    use: "go list -f '{{.Name}}' example.com/older",
    add: "go get example.com/newer && go list -f '{{.Name}}' example.com/newer",
  },
  Cargo: {
    tools: ["cargo"],
    settings: {
      ".cargo/config.toml": `[source.crates-io]\nreplace-with = "company"\n[registries.company]\nindex = "sparse+REGISTRY/cargo/"\ntoken = "${SECRET}"\n`,
      ".cargo/credentials.toml": `[registry]\ntoken = "${SECRET}"\n`,
    },
    files: {
      "Cargo.toml": '[package]\nname = "app"\nversion = "1.0.0"\nedition = "2021"\n[dependencies]\nolder = "1"\n',
      "src/main.rs": 'fn main() { println!("{}", older::NAME) }',
    },
    install: "cargo fetch",
    use: "cargo run -q",
    add: `echo 'newer = "1"' >> Cargo.toml && sed -i s/older/newer/ src/main.rs && cargo run -q`,
  },
  Maven: {
    tools: ["maven"],
    settings: { ".m2/settings.xml": mavenSettings("REGISTRY"), "later.xml": mavenSettings("http://registry.invalid") },
    variables: { MAVEN_OPTS: "-Duser.home=HOME" },
    files: { "pom.xml": pom("older"), "newer.xml": pom("newer") },
    // Java sends no request for localhost to a proxy, so the mirror gets a name that only the proxy knows.
    install: "mvn -B validate && mv ~/later.xml ~/.m2/settings.xml",
    use: BUILDING,
    add: `cp newer.xml pom.xml && ${BUILDING}`,
  },
  Gradle: {
    tools: ["gradle"],
    settings: { ".gradle/gradle.properties": `companyPassword=${SECRET}\norg.gradle.daemon=false\n` },
    // Each of three builds starts two JVMs, which would spend half of their time on optimising code that runs once.
    variables: { GRADLE_USER_HOME: "HOME/.gradle", JAVA_TOOL_OPTIONS: "-XX:TieredStopAtLevel=1 -XX:+UseSerialGC" },
    files: { "settings.gradle": "", "build.gradle": gradleBuild("older"), "newer.txt": gradleBuild("newer") },
    install: `gradle -q show; ${UNTIL_DAEMON_EXITS}`,
    use: "gradle -q show",
    add: "cp newer.txt build.gradle && gradle -q show",
  },
};
