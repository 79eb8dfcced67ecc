import { nearestFirst } from "../../activities/gate/control-files.ts";
import { keepingHooks } from "../../activities/gate/runners/commands.ts";
import { withFalseAssertions } from "../../activities/gate/runners/index.ts";
import { readResults } from "../../activities/gate/runners/results.ts";
import { holderOf } from "../../activities/gate/test-files.ts";

const read = (command: string, stdout: string, stderr = "", records: object[] = []) =>
  readResults({
    command,
    stdout,
    stderr,
    written: ["/app", ...records.map((each) => JSON.stringify(each)), ""].join("\n"),
  });

describe("results", () => {
  test("a later record replaces or withdraws an earlier one", () => {
    const test = (name: string, outcome: string) => ({ name: `/app/a.js > ${name}`, outcome, file: "/app/a.js" });
    const records = [
      { id: "1", unloaded: "/app/a.js" },
      { id: "1" },
      { id: "2", test: test("ends", "failed") },
      { id: "2", test: test("ends", "passed") },
      { id: "3", test: test("exits", "failed") },
    ].map((entry) => ({ runner: "Mocha", ...entry }));
    expect(read("mocha", "", "", records).report).toEqual({
      tests: [
        { name: "a.js > ends", outcome: "passed", file: "a.js" },
        { name: "a.js > exits", outcome: "failed", file: "a.js" },
      ],
      unloaded: [],
    });
  });

  test("a Go test that never ends has failed, and a package that dies as it starts did not load", () => {
    const { report } = read("go test ./...", "=== RUN   TestA\nok  \tm/a\t0.1s\npanic: no\nFAIL\tm/b\t0.1s\n");
    expect(report).toEqual({ tests: [{ name: "m/a > TestA", outcome: "failed", file: "m/a" }], unloaded: ["m/b"] });
  });

  test("Go's output is verbose only if the user asked, and keeps what other commands print", () => {
    const stdout = "built\n=== RUN   TestA\n    a_test.go:3: log\n--- PASS: TestA (0.00s)\nPASS\nok  \tm\t0.1s\n";
    expect(read("make && go test ./...", stdout).output).toBe("built\nok  \tm\t0.1s\n");
    expect(read("go test", stdout).output).toBe("built\nPASS\nok  \tm\t0.1s\n");
    expect(read("make test", stdout, "", [{ note: "Go is verbose" }]).output).toBe(stdout);
  });

  test("a Rust test program that ends early did not load", () => {
    const stderr = "     Running tests/a.rs (target/debug/deps/a-1)\n";
    expect(read("cargo test", "running 2 tests\ntest a ... ok\n", stderr).report.unloaded).toEqual(["tests/a.rs"]);
  });

  test("a program that a Rust test starts, or a line after Bun's summary, is no early end", () => {
    const stdout = "running 1 test\nrunning 1 test\ntest a ... ok\ntest result: ok.\n";
    expect(read("cargo test", stdout, "     Running tests/a.rs (a-1)\n").report.unloaded).toEqual([]);
    expect(read("bun test", "bun test v1.5.0", "a.test.ts:\n(pass) a\n 1 pass\nb.ts:\n").report.unloaded).toEqual([]);
  });

  test.each([
    ["cargo test", 'error: could not compile `m` (test "a") due to 1 previous error', ["m"]],
    ["cargo clippy --all-targets", "error: could not compile `m` (lib test) due to 1 previous error", undefined],
    ["mvn test", "[ERROR] /app/src/test/java/ATest.java:[3,9] cannot find symbol", ["src/test/java/ATest.java"]],
    ["mvn package -DskipTests", "[ERROR] /app/src/test/java/ATest.java:[3,9] cannot find symbol", undefined],
    ["mvn test", "[ERROR] /app/src/main/java/A.java:[3,9] cannot find symbol", undefined],
    [
      "./gradlew :a:test",
      "/app/a/src/test/java/ATest.java:3: error: cannot find symbol",
      ["a/src/test/java/ATest.java"],
    ],
    ["gradle check", "e: file:///app/src/test/kotlin/ATest.kt:3:9 Unresolved reference", ["src/test/kotlin/ATest.kt"]],
    ["gradle build -x test", "/app/src/test/java/ATest.java:3: error: cannot find symbol", undefined],
  ])("a compiler's error is a load error only where tests would run: %s", (command, line, unloaded) => {
    expect(read(command, line).report?.unloaded).toEqual(unloaded);
  });

  test("failures go first in the output, and stay in place in the streams", () => {
    const stdout = "1..3\nok 1 a\nnot ok 2 b\n  wanted 3\n\u001b[32mok 3 c\u001b[0m";
    const { output, streams } = read("./t", stdout);
    expect(output).toBe("not ok 2 b\n  wanted 3\n1..3\nok 1 a\nok 3 c");
    expect(streams.stdout).toBe("1..3\nok 1 a\nnot ok 2 b\n  wanted 3\nok 3 c");
  });
});

test.each([
  ["PYTHONPATH=src python -m unittest", 'PYTHONPATH="$DROVER_REPORTS":src python -m unittest'],
  ['cd a && export A=1 PYTHONPATH="a b"; pytest', 'cd a && export A=1 PYTHONPATH="$DROVER_REPORTS":"a b"; pytest'],
  ["env NODE_OPTIONS='--a --b' jest", `env NODE_OPTIONS="$DROVER_NODE_OPTIONS "'--a --b' jest`],
  ["grep PYTHONPATH=src Makefile"],
  ["echo 'a; PYTHONPATH=src'"],
  ["MY_PYTHONPATH=src PYTHONPATH= python"],
])("`%s` keeps the hooks, if it sets their variable", (...[command, expected = command]) => {
  expect(keepingHooks(command)).toBe(expected);
});

describe("the control", () => {
  const failuresIn = (path: string, source: string) =>
    withFalseAssertions(path, source)?.split("negative control").length - 1;

  test("fails each Java test that has a body, and nothing in a comment or a string", () => {
    const source = `import static org.junit.jupiter.api.Assertions.*;
class ATest {
  // @Test void gone() {}
  @ParameterizedTest @ValueSource(strings = {"}", "@Test {"}) void a(String s) throws IOException { assertTrue(true); }
  @Test abstract void b();
  @TestInstance(PER_CLASS) class Inner { @org.junit.Test(expected = Error.class) void c() {} }
  void helper() {}
}`;
    expect(failuresIn("ATest.java", source)).toBe(2);
    expect(withFalseAssertions("ATest.java", source)).toContain(
      "IOException { try { assertTrue(true); } finally { try { org.junit.jupiter.api.Assertions.assertTrue(false);",
    );
    expect(failuresIn("ATest.java", "class ATest extends TestCase { public void testA() {} void b() {} }")).toBe(1);
    expect(failuresIn("ATest.kt", "class ATest { @Test fun `a { b`() = runTest { } }")).toBe(1);
  });

  test("fails each Go test, suite method and example, in gofmt's layout", () => {
    const source = `import "github.com/stretchr/testify/suite"
func TestA(_ *testing.T) {
}
func (s *Sums) TestB() { s.True(true) }
func TestMain(m *testing.M) {}
func ExampleA() {
\t// Output: 3
}`;
    expect(failuresIn("a_test.go", source)).toBe(3);
    expect(withFalseAssertions("a_test.go", source)).toContain(
      '(droverT *testing.T) {\n\tdroverT.Error("negative control")\n}',
    );
  });

  test("fails each Rust test but one that should panic, in a macro too", () => {
    const source = `fn real() { "#[test] fn a() {"; }
#[tokio::test] async fn b() -> Result<(), [u8; 1]> { Ok(()) }
#[test] #[should_panic] fn c() {}
macro_rules! t { ($name:ident) => { #[test] fn $name() {} } }`;
    expect(failuresIn("src/lib.rs", source)).toBe(2);
  });

  test.each([
    ["a.test.js", "exports.fixture = 1;"],
    ["test.js", 'require("should"); process.exit(0);'],
    ["test_a.py", "FIXTURE = 1"],
    ["a_test.go", "func helper() {}"],
    ["src/a.rs", "fn a() {}"],
    ["ATest.java", "class ATest {}"],
  ])("leaves %s alone, where nothing can be made to fail", (path, source) => {
    expect(withFalseAssertions(path, source)).toBeUndefined();
  });

  test("takes the files nearest to the change first", () => {
    const files = {
      "test/a.js": "",
      "lib/b.test.js": "",
      "test/c.js": 'require("../lib/dates")',
      "test/dates.js": "",
      "spec/new.js": "",
    };
    const sorted = nearestFirst(
      Object.entries(files).map(([path, source]) => ({ path, source })),
      ["lib/dates/index.js", "spec/new.js"],
    );
    expect(sorted.map(({ path }) => path)).toEqual([
      "spec/new.js",
      "test/dates.js",
      "test/c.js",
      "lib/b.test.js",
      "test/a.js",
    ]);
  });
});

test.each([
  ["a.SumTest$Inner > adds(int)[1]", "src/test/java/a/SumTest.java", "package a; void adds(int n) {}", true],
  ["a.SumTest > adds", "src/test/java/a/SumTest.java", "package a; void other() {}", false],
  ["a.SumTest > adds", "src/test/java/b/SumTest.java", "package b; void adds() {}", false],
  ["m > TestSuite/TestAdds", "a_test.go", "func (s *Suite) TestAdds() {}", true],
  ["tests::adds - should panic", "src/a.rs", "#[test] fn adds() {}", true],
  ["tests::adds", "src/a.rs", "fn adds() {}", false],
  ["tests::adds", "src/a.rs", "macro_rules! t { ($n:ident) => { #[test] fn $n() {} } } t!(adds);", true],
])("whether %s is held by %s (%#)", (name, path, source, expected) => {
  expect(holderOf([{ name, outcome: "passed" }])(path, source)).toBe(expected);
});
