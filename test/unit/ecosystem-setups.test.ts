import { symlinkSync } from "node:fs";
import { join } from "node:path";
import { cargo } from "../../store/ecosystems/cargo.ts";
import { Provision } from "../../store/ecosystems/ecosystem.ts";
import { hostOf } from "../../store/ecosystems/environment.ts";
import { go } from "../../store/ecosystems/go.ts";
import { gradle } from "../../store/ecosystems/jvm/gradle.ts";
import { maven } from "../../store/ecosystems/jvm/maven.ts";
import { Project } from "../../store/ecosystems/project.ts";
import { conda } from "../../store/ecosystems/python/conda.ts";
import { pip } from "../../store/ecosystems/python/pip.ts";
import { User } from "../../store/ecosystems/user.ts";
import { repository, write } from "../support/files.ts";
import { scratch } from "../support/shared-stack.ts";

/** What an ecosystem gives a run of the user with this home. */
async function provided(ecosystem, home, variables = {}, files = {}) {
  const root = scratch(files);
  const run = new Provision(root);
  await ecosystem.provide(run, new Project(root), new User(hostOf({ HOME: home, ...variables })));
  return {
    ...run.environment,
    places: [...run.home.keys()],
    text: (place) => run.home.get(place)?.text,
    value: (name, when?) => run.environment.variables.find((each) => each.name === name && each.when === when)?.value,
  };
}

test("Maven gets the user's JDKs, and nothing else of toolchains.xml", async () => {
  const home = scratch({
    "jdk/bin/java": "",
    ".m2/toolchains.xml": `<toolchains><!-- hunter2 -->
      <toolchain><type>jdk</type><provides><version>1.8</version></provides>
        <configuration><jdkHome>\${env.HOME}/jdk</jdkHome></configuration></toolchain>
      <toolchain><type>signer</type><configuration><storepass>hunter2</storepass></configuration></toolchain>
    </toolchains>`,
  });
  const { text, toolchains } = await provided(maven, home);
  expect(text(".m2/toolchains.xml").replace(/>\s+/g, ">")).toBe(
    "<toolchains><toolchain><type>jdk</type><provides><version>1.8</version></provides>" +
      `<configuration><jdkHome>${home}/jdk</jdkHome></configuration></toolchain></toolchains>`,
  );
  expect(toolchains).toEqual([join(home, "jdk/bin")]);
});

test("a JVM's option is kept or left out whole", async () => {
  const kept = '--add-opens java.base/java.lang=ALL-UNNAMED -Dname="a -b"';
  const GRADLE_OPTS = ` -Dorg.gradle.jvmargs="-Xmx1g -Dhttp.proxyHost=a" ${kept} -javaagent:/a.jar`;
  expect((await provided(gradle, scratch(), { GRADLE_OPTS })).value("GRADLE_OPTS")).toBe(kept);
});

test("Gradle gets the JDKs that the user has named, and those that it would find in their home", async () => {
  const jdks = ["own", "listed", ".sdkman/candidates/java/17-tem"];
  const home = scratch(Object.fromEntries(jdks.map((jdk) => [`${jdk}/bin/java`, ""])));
  write(home, {
    ".gradle/gradle.properties": `org.gradle.java.home=${home}/own\norg.gradle.java.installations.paths=${home}/listed\n`,
  });
  const { text, toolchains } = await provided(gradle, home);
  expect(toolchains).toEqual(jdks.map((jdk) => join(home, jdk, "bin")));
  expect(text(".gradle/gradle.properties")).toContain(`installations.paths=${home}/listed,${home}/${jdks[2]}\n`);
});

test("Go keeps its default proxy behind a link or a shim", async () => {
  const home = scratch({ "sdk/bin/go": "", "sdk/go.env": "GOPROXY=https://mirror.test,direct\n", "shims/go": "" });
  write(home, { "bin/other": "", "go/pkg/mod/cache/lock": "" });
  symlinkSync("../sdk/bin/go", join(home, "bin/go"));
  const proxy = async (bin) => (await provided(go, home, { PATH: join(home, bin) })).value("GOPROXY", "online");
  expect(await proxy("bin")).toBe(`file://${home}/go/pkg/mod/cache/download,https://mirror.test,direct`);
  expect(await proxy("shims")).toBeUndefined();
});

test("pip gets every folder that find-links lists", async () => {
  const home = scratch({ "a/x.whl": "", "b/x.whl": "" });
  write(home, { ".pip/pip.conf": `[install]\nfind-links =\n    ${home}/a\n    file://${home}/b\nno-index = true\n` });
  expect((await provided(pip, home)).readable).toEqual([join(home, "a"), join(home, "b")]);
});

test("pip gets each of the files that it merges", async () => {
  const home = scratch({
    ".pip/pip.conf": "[global]\ntimeout = 1\n",
    ".config/pip/pip.conf": "[global]\nno-index = 1\n",
  });
  const { text } = await provided(pip, home);
  expect(text(".pip/pip.conf") + text(".config/pip/pip.conf")).toMatch(/timeout[^]*no-index/);
});

test("`mvn install` can write the project's own modules, whatever else their poms name", async () => {
  const versions = ["1/a.pom", "2-SNAPSHOT/a.pom"].map((path) => [`.m2/repository/org/app/a/${path}`, ""]);
  const pom = `<project><parent><groupId>org.app</groupId><version>\${revision}</version></parent><artifactId>a</artifactId>
    <distributionManagement><relocation><groupId>org.other</groupId></relocation></distributionManagement></project>`;
  const { places } = await provided(maven, scratch(Object.fromEntries(versions)), {}, { "pom.xml": pom });
  expect(places.filter((place) => place.includes("repository"))).toEqual([".m2/repository/org/app/a/1"]);
});

test("a registry's token is hidden where a client has noted it in its cache, and so are conda's variables", async () => {
  const url = "https://mirror.test/S3cr3tS3cr3tS3cr3t/packages";
  const secret = {
    ".m2/repository/a/1/a-1.jar.lastUpdated": `${url.replace(":", "\\:")}/.error=`,
    ".gradle/caches/modules-2/metadata-2.1/resource-at-url.bin": `\0\0${url}/a.pom\0`,
    ".cargo/registry/index/mirror/config.json": `{"dl":"${url}"}`,
    ".cargo/git/db/a/FETCH_HEAD": `abc\t\t${url}`,
    "conda/envs/a/conda-meta/state": "{}",
  };
  const home = scratch({
    ...secret,
    ".m2/repository/b/1/b-1.jar.lastUpdated": "https\\://mirror.test/.error=",
    ".m2/settings.xml": `<settings><mirrors><mirror><url>${url}</url></mirror></mirrors></settings>`,
    ".gradle/gradle.properties": `repository=${url}`,
    "conda/conda-meta/history": "",
  });
  const runs = await Promise.all(
    [maven, gradle, cargo, conda].map((each) => provided(each, home, { PATH: `${home}/conda/bin` })),
  );
  expect(runs.flatMap(({ hidden }) => hidden)).toEqual(Object.keys(secret).map((path) => join(home, path)));
  expect(runs[2].text(".cargo/registry/index/mirror/config.json")).toBe('{"dl":"https://mirror.test/packages"}');
});

test("a virtual environment that the repository tracks does not choose an interpreter to show", async () => {
  const root = repository({ ".venv/pyvenv.cfg": "home = /a", ".venv/bin/python": "" });
  write(root, { "venv/pyvenv.cfg": "home = /a", "venv/bin/python": "" });
  const run = new Provision(root);
  await pip.provide(run, new Project(root), new User(hostOf({ HOME: scratch() })));
  expect(run.environment.toolchains).toEqual([join(root, "venv/bin")]);
});
