import fc from "fast-check";
import { HOME, resolveEnvironment, WORKSPACE } from "../../core/sandbox/environment.ts";
import { hostOf } from "../../store/ecosystems/environment.ts";
import { keepKeys, keepLines, mayHoldCredential, withCleanUrls } from "../../store/ecosystems/settings.ts";

const SEEDED = { seed: 13, numRuns: 300 };
const password = fc
  .oneof(fc.stringMatching(/^[\w@:%!$&*+=./-]{0,12}$/), fc.stringMatching(/^[\w@,'|<>]{0,12}$/))
  .map((text) => `${text}S3cr3tS3cr3tS3cr3t`);
const token = fc.stringMatching(/^[a-z\d]{16,32}$/).map((text) => `S3cr3t${text}`);

test("a URL keeps its place and loses its password, wherever it stands", () => {
  const around = fc.constantFrom("URL", "index-url = URL", '"URL"', "a,URL,direct", "<url>URL</url>", "sparse+URL");
  fc.assert(
    fc.property(password, around, (secret, text) => {
      const cleaned = withCleanUrls(text.replace("URL", () => `https://me:${secret}@mirror.test:8443/npm/`));
      expect(cleaned).toBe(text.replace("URL", "https://mirror.test:8443/npm/"));
    }),
    SEEDED,
  );
});

test("a token in a URL's path or query goes too, and a scope stays", () => {
  fc.assert(
    fc.property(token, (secret) => {
      expect(withCleanUrls(`https://mirror.test/${secret}/simple?key=${secret}`)).toBe("https://mirror.test/simple");
    }),
    SEEDED,
  );
  expect(withCleanUrls("https://mirror.test/@scope/name")).toBe("https://mirror.test/@scope/name");
});

test("a UUID in a URL's path goes only where it is a token", () => {
  const id = "0f8fad5b-d9cb-469f-a165-70867728950e";
  expect(withCleanUrls(`https://mirror.test/feed/auth/${id}/npm/`)).toBe("https://mirror.test/feed/npm/");
  expect(withCleanUrls(`https://mirror.test/${id}/npm/`)).toBe(`https://mirror.test/${id}/npm/`);
});

test("npm's token goes where it has run into another setting", () => {
  const text = "registry=https://mirror.test/:_authToken=abc\naudit=false//mirror.test/:_password=abc\n";
  expect(keepLines(text, /^(registry|audit)$/)).toBe("registry=https://mirror.test/\naudit=false//mirror.test/\n");
});

test.each([
  ['System.setProperty("https.proxyPassword", "x")', true],
  ['ext["repoPass"] = "x"', true],
  ['accessKey = "x"', true],
  ['credentials{password("x")}', true],
  ["-Xmx1g -Dsonar.login=x", true],
  ["-Dsigning.key=x", true],
  ["/work/auth:/work/tokenizer:/work/lib", false],
  ["-I/opt/keyutils -C passes=lint", false],
  ['allprojects { repositories { maven { url "https://mirror.test/maven" } } }', false],
])("whether %s may hold a credential", (text, expected) => {
  expect(mayHoldCredential(text)).toBe(expected);
});

test("a copy of a settings file has only the known keys, whatever its line ends", () => {
  const lines = [
    "[global]",
    "; note",
    "extra-index-url =",
    "  https://a:b@one.test",
    "  https://two.test",
    "password = c",
    "  d",
  ];
  for (const end of ["\n", "\r\n", "\r"]) {
    expect(keepLines(lines.join(end), /index-url$/)).toBe(
      "[global]\nextra-index-url =\n  https://one.test\n  https://two.test\n",
    );
  }
  const parsed = { index: [{ url: "https://a:b@one.test", token: "c" }], env: { KEY: "d" } };
  expect(keepKeys(parsed, /^index\.url$/)).toEqual({ index: [{ url: "https://one.test" }] });
});

test("a run stores only the variables that an ecosystem declares, and no credential in them", () => {
  const { variables } = hostOf({
    HOME: "/home/author",
    CARGO_HOME: "/home/author/.cargo",
    PIP_INDEX_URL: "https://a:b@mirror.test/simple",
    MAVEN_OPTS: "-Xmx1g -Djavax.net.ssl.trustStorePassword=c",
    GITHUB_TOKEN: "d",
    npm_config__authToken: "e",
  });
  expect(variables).toEqual({ CARGO_HOME: "/home/author/.cargo", PIP_INDEX_URL: "https://mirror.test/simple" });
});

test("a variable joins the values whose conditions hold", () => {
  const variables = [
    { name: "OPTIONS", value: "-a" },
    { name: "OPTIONS", value: `-b=${HOME}`, when: "online" },
    { name: "OPTIONS", value: "-c", when: "offline" },
  ];
  const sandboxed = { conditions: ["online"], places: { [HOME]: "/$&", [WORKSPACE]: "/w" } };
  expect(resolveEnvironment({ variables, path: [`${WORKSPACE}/bin`] }, sandboxed)).toEqual({
    variables: { OPTIONS: "-a -b=/$&" },
    path: ["/w/bin"],
  });
});
