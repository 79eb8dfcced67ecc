import { symlinkSync } from "node:fs";
import { join } from "node:path";
import { go } from "../store/ecosystems/go.ts";
import { hostOf } from "../store/ecosystems/index.ts";
import { gradle } from "../store/ecosystems/jvm/gradle.ts";
import { maven } from "../store/ecosystems/jvm/maven.ts";
import { Project } from "../store/ecosystems/project.ts";
import { Provision } from "../store/ecosystems/provision.ts";
import { pip } from "../store/ecosystems/python/pip.ts";
import { User } from "../store/ecosystems/user.ts";
import { write } from "./support/files.ts";
import { scratch } from "./support/shared-stack.ts";

/** What an ecosystem gives a run of the user with this home. */
async function provided(ecosystem, home, variables = {}) {
  const root = scratch();
  const run = new Provision(root);
  await ecosystem.provide(run, new Project(root), new User(hostOf({ HOME: home, ...variables })));
  return {
    ...run.environment,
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
