import { join } from "node:path";
import { HOME } from "../../../core/sandbox/environment.ts";
import { ANY, glob, textAt } from "../disk.ts";
import type { Ecosystem, Provision } from "../ecosystem.ts";
import { hasSecretUrl, keepLines, lineValue, mayHoldCredential, urlsIn } from "../settings.ts";
import type { User } from "../user.ts";
import { passOptions } from "./java.ts";

const MANIFEST = /^(build|settings)\.gradle(\.kts)?$/;
const HARMLESS = /^org\.gradle\.(parallel|caching|workers\.max|java\.(home|installations\.[\w.-]+))$/;
/** Where SDKMAN, IntelliJ and asdf install JDKs, in the user's home. */
const JDK_FOLDERS = [".sdkman/candidates/java", ".jdks", ".asdf/installs/java"];
const OFFLINE = 'if (System.getenv("DROVER_GRADLE_OFFLINE")) gradle.startParameter.offline = true\n';
/** Gradle has no setting for a registry. It can say where the ones that it knows by name are. */
const LIST_REPOSITORIES = `rootProject.name = "probe"
pluginManagement.repositories { mavenCentral(); gradlePluginPortal() }
gradle.settingsEvaluated { it.pluginManagement.repositories.each { println "repository " + it.url } }
`;

export const gradle: Ecosystem = {
  markers: MANIFEST,
  reads: /^GRADLE_(OPTS|USER_HOME)$/,
  inherited: ["settings.gradle", "settings.gradle.kts"],
  missing: /available for offline mode|Plugin \[id: .*\] was not found in any of the following sources/,
  downloads: [".gradle/caches", ".gradle/native"],
  caches: [".gradle/caches/build-cache-1"],
  builds: { manifest: MANIFEST, folders: ["build", ".gradle"], programs: /\bgradlew?\b/ },

  provide(run, _project, user) {
    const home = homeOf(user);
    const [modules, wrappers] = [join(home, "caches/modules-2"), join(home, "wrapper/dists")];
    const properties = textAt(join(home, "gradle.properties"));
    passOptions(run, user, "GRADLE_OPTS");
    run.set("GRADLE_USER_HOME", `${HOME}/.gradle`);
    if (run.show(modules)) {
      run.link(".gradle/host/modules-2", modules);
      run.set("GRADLE_RO_DEP_CACHE", `${HOME}/.gradle/host`);
    }
    if ([properties, ...initScripts(home).map(([, script]) => script)].some(hasSecretUrl)) {
      for (const metadata of glob(modules, /^metadata-/))
        run.hideSecretUrls(join(modules, metadata), /^resource-at-url\.bin$/);
    }
    // The wrapper locks a file beside each distribution.
    run.linkEntries(".gradle/wrapper/dists", wrappers, glob(wrappers, ANY, ANY, /(?<!\.lck)$/));
    run.linkEntries(".gradle/jdks", join(home, "jdks"), glob(join(home, "jdks"), /(?<!\.lock)$/));
    const settings = keepLines(properties, HARMLESS);
    // A daemon would end with the command that started it.
    const own = `${provideJdks(run, user, settings)}org.gradle.daemon=false\norg.gradle.vfs.watch=false\n`;
    run.write(".gradle/gradle.properties", settings + own);
    for (const [path, script] of initScripts(home))
      if (!mayHoldCredential(script)) run.write(`.gradle/${path}`, script);
    run.write(".gradle/init.d/drover-offline.gradle", OFFLINE);
    run.set("DROVER_GRADLE_OFFLINE", "1", "offline");
  },

  async registries(clients, _project, user) {
    const home = homeOf(user);
    const wrapped = glob(home, "wrapper", "dists", ANY, ANY, ANY, "bin", "gradle").map((path) => join(home, path));
    const program = user.hasProgram("gradle") ? "gradle" : (wrapped.at(-1) ?? "gradle");
    const listed = await clients.ask([program, "--offline", "--no-daemon", "--quiet", "help"], {
      "settings.gradle": LIST_REPOSITORIES,
    });
    const mirrors = initScripts(home).flatMap(([, script]) => script.match(/^[^/*\n]*\burl\b.*/gim) ?? []);
    return urlsIn([...(listed.match(/^repository .*/gm) ?? []), ...mirrors].join("\n"));
  },
};

function homeOf(user: User): string {
  return user.named("GRADLE_USER_HOME") ?? user.home(".gradle");
}

/** Shows the JDKs that Gradle would find for the user, and returns the setting that leads it to them. */
function provideJdks(run: Provision, user: User, settings: string): string {
  const named = (key: string) =>
    (lineValue(settings, `org.gradle.java.${key}`) ?? "").split(",").flatMap((path) => user.path(path.trim()) ?? []);
  const isDetecting = lineValue(settings, "org.gradle.java.installations.auto-detect") !== "false";
  const detected = (isDetecting ? JDK_FOLDERS : []).flatMap((folder) =>
    glob(user.home(folder), ANY, "bin", "java").map((program) => user.home(folder, program, "../..")),
  );
  const jdks = [...named("installations.paths"), ...detected];
  for (const jdk of [...named("home"), ...jdks]) run.toolchain(join(jdk, "bin"));
  return detected.length > 0 ? `org.gradle.java.installations.paths=${jdks.join(",")}\n` : "";
}

/** Where a user's mirrors are set. */
function initScripts(home: string): [path: string, script: string][] {
  const paths = [...glob(home, /^init\.gradle(\.kts)?$/), ...glob(home, "init.d", /\.gradle(\.kts)?$/)];
  return paths.map((path) => [path, textAt(join(home, path))]);
}
