import { execa } from "execa";
import { bash, type Bench, GIVE_UP, PLAN, stepWhere, unwatched } from "./bench.ts";
import { atMost, reported, type Result, sideBySide, timed } from "./measure.ts";

interface Suite {
  /** Fills an empty folder with a published package and its own tests, and installs what they need. */
  install: string;
  run: string;
  /** Under half a second, so that it shows a step's fixed cost. */
  isShort?: true;
}

const JAVA_PROJECT = `<project>
  <modelVersion>4.0.0</modelVersion><groupId>bench</groupId><artifactId>subject</artifactId><version>1</version>
  <properties><maven.compiler.source>8</maven.compiler.source><maven.compiler.target>8</maven.compiler.target></properties>
  <dependencies>
    <dependency><groupId>junit</groupId><artifactId>junit</artifactId><version>4.13.2</version></dependency>
  </dependencies>
</project>`;

export const MINIMIST: Suite = {
  install: `npm install --prefix . --ignore-scripts --prefer-offline subject@npm:minimist@1.2.8 tape@5.9.0
    cp -r node_modules/subject/. . && rm -r node_modules/subject package-lock.json`,
  run: "node --test test/*.js",
};

function crate(name: string, version: string): Suite {
  const install = `cargo init --name holder holder && (cd holder && cargo add ${name}@=${version} && cargo vendor)
    cp -r holder/vendor/${name}/. . && rm -r holder && cargo fetch`;
  return { install, run: "cargo test" };
}

const SUITES: Record<string, Suite> = {
  "Node (minimist)": MINIMIST,
  "Python (more-itertools)": {
    install: `python3 -m venv .venv && .venv/bin/pip install pytest==8.3.4
      .venv/bin/pip download --no-deps --no-binary more-itertools more-itertools==8.14.0
      tar -xzf more*.tar.gz --strip-components 1`,
    run: ".venv/bin/python -m pytest",
  },
  "Go (go-cmp)": {
    install: `cp -r "$(go mod download -json github.com/google/go-cmp@v0.7.0 | sed -n 's/.*"Dir": "\\(.*\\)",/\\1/p')/." .
      chmod -R u+w .`,
    run: "go test -count=1 ./...",
  },
  "Rust (either)": crate("either", "1.13.0"),
  "Rust (semver)": { ...crate("semver", "1.0.23"), isShort: true },
  "Java (Commons CLI)": {
    install: `echo '${JAVA_PROJECT}' > pom.xml
      unpack() { mvn -q dependency:unpack -Dartifact=commons-cli:commons-cli:1.5.0:jar:$1 -DoutputDirectory=$2; }
      unpack sources src/main/java && unpack test-sources src/test/java && rm -r target
      mkdir src/test/resources && (cd src/test/java && cp --parents $(find org -type f ! -name '*.java') ../resources)`,
    run: "mvn -B test",
  },
};

export async function install(bench: Bench, suite: Suite): Promise<string> {
  const cwd = bench.folder();
  await execa("bash", ["-ec", `${suite.install}\nprintf '%s\\n' target node_modules .venv __pycache__ > .gitignore`], {
    cwd,
  });
  return cwd;
}

export async function benchSuites(bench: Bench): Promise<Result[]> {
  const results: Result[] = [];
  for (const [name, suite] of Object.entries(SUITES)) {
    const cwd = await install(bench, suite);
    const { host, sandbox } = await sideBySide(5, {
      host: () => timed(() => execa("bash", ["-c", suite.run], { cwd })),
      sandbox: () => timeSecondRun(bench, cwd, suite.run),
    });
    const title = `${name}: a suite's second run in the sandbox, against a warm run on the host`;
    results.push(suite.isShort ? reported(title, sandbox, host) : atMost(1.15, title, [sandbox, host]));
  }
  return results;
}

/** The first is the baseline's. The second is the agent's first command, with its mount, its snapshot and its commit. */
async function timeSecondRun(bench: Bench, workspace: string, command: string): Promise<number> {
  const run = await unwatched(await bench.start(workspace, [[PLAN, bash(command), GIVE_UP]], { checks: [command] }));
  const planned = await stepWhere(run, 0, ({ kind }) => kind === "tool");
  const second = await stepWhere(run, planned.seq, (step) => step.kind === "tool" && step.outcome.exitCode === 0);
  return Date.parse(second.committedAt) - Date.parse(planned.committedAt);
}
