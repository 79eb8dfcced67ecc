import { join } from "node:path";
import { pathToFileURL } from "node:url";
import { orUndefined } from "../../../core/errors.ts";
import { HOME } from "../../../core/sandbox/environment.ts";
import { ANY, captures, glob, namesIn, textAt } from "../disk.ts";
import type { Ecosystem, Provision } from "../ecosystem.ts";
import type { Project } from "../project.ts";
import { hasSecretUrl, keepKeys, urlsIn, valueAt } from "../settings.ts";
import type { User } from "../user.ts";
import { passOptions } from "./java.ts";

const MANIFEST = /^pom\.xml$/;
/** Not `servers`, `proxies` or a profile's `properties`, where passwords are kept. */
const HARMLESS =
  /^(mirrors\.mirror\.(id|url|mirrorOf|blocked)|pluginGroups\.pluginGroup|activeProfiles\.activeProfile|profiles\.profile\.(id|activation\..+|(repositories\.repository|pluginRepositories\.pluginRepository)\.(id|url|(releases|snapshots)\..+)))$/;
const LISTS = ["mirror", "profile", "repository", "pluginRepository", "activeProfile"];
/** The user's local repository, as a remote one. */
const TIER = "drover-host";
const EMPTY_PROJECT =
  "<project><modelVersion>4.0.0</modelVersion><groupId>a</groupId><artifactId>a</artifactId><version>1</version></project>";

export const maven: Ecosystem = {
  markers: MANIFEST,
  reads: /^MAVEN_(OPTS|USER_HOME)$/,
  inherited: [".mvn"],
  missing: /in offline mode and the artifact|requires online mode for execution/,
  downloads: [".m2/fetched"],
  builds: { manifest: MANIFEST, folders: ["target"], programs: /\bmvn[wd]?\b/ },
  staleOutput: { manifest: "pom.xml", sources: "src", folders: ["target/classes", "target/test-classes"] },

  async provide(run, project, user) {
    const text = textAt(user.home(".m2/settings.xml"));
    const settings = await parseXml(text, "settings");
    const option = /-Dmaven\.repo\.local=(\S+)/.exec(user.variables.MAVEN_OPTS ?? "")?.[1];
    const repository = user.path(option ?? valueAt(settings, "localRepository")) ?? user.home(".m2/repository");
    passOptions(run, user, "MAVEN_OPTS");
    run.write(".m2/settings.xml", await cleanSettings(settings, repository));
    const wrappers = join(user.named("MAVEN_USER_HOME") ?? user.home(".m2"), "wrapper/dists");
    run.linkEntries(".m2/wrapper/dists", wrappers, glob(wrappers, ANY, ANY));
    await provideToolchains(run, user);

    // Maven notes the address at which it failed to find something.
    if (hasSecretUrl(text)) run.hideSecretUrls(repository, /\.lastUpdated$|^resolver-status\.properties$/);

    // Offline, Maven writes only what the project itself installs.
    run.linkEntries(".m2/repository", repository, around(repository, await ownPaths(project, repository)));
    run.set("DROVER_MAVEN_ARGS", "--offline", "offline");
    // Online it may write anywhere. Maven 3.9 reads a tail in place, and an older one copies from the tier.
    const online = `-Dmaven.repo.local=${HOME}/.m2/fetched -Dmaven.repo.local.tail=${repository}`;
    run.set("MAVEN_OPTS", `${online} -Daether.connector.http.useSystemProperties=true`, "online");
    run.set("DROVER_MAVEN_TIER", "1", "online");
    // MAVEN_ARGS is as new as Maven 3.9, but every version's script reads this file.
    run.write(".mavenrc", 'set -- $DROVER_MAVEN_ARGS "$@"\n');
  },

  async registries(clients) {
    const log = await clients.ask(["mvn", "--batch-mode", "--offline", "-X", "validate"], { "pom.xml": EMPTY_PROJECT });
    return urlsIn(captures(log, /Repositories \(\w+\)\s*: (.*)/g).join("\n")).filter(
      (url) => !url.includes("//0.0.0.0"),
    );
  },
};

/** The contents of a document's outermost element. */
async function parseXml(text: string, element: string): Promise<unknown> {
  if (text === "") return {};
  const { XMLParser } = await import("fast-xml-parser");
  const parser = new XMLParser({ parseTagValue: false, isArray: (name) => LISTS.includes(name) });
  const document = orUndefined((): unknown => parser.parse(text));
  return valueAt(document, element);
}

async function formatXml(document: object): Promise<string> {
  const { XMLBuilder } = await import("fast-xml-parser");
  return new XMLBuilder({ format: true }).build(document);
}

/** Only the JDKs: another kind of toolchain may be configured with anything. */
async function provideToolchains(run: Provision, user: User): Promise<void> {
  const kept = keepKeys(
    await parseXml(textAt(user.home(".m2/toolchains.xml")), "toolchains"),
    /^toolchain\.(type|provides\..+|configuration\.jdkHome)$/,
  );
  const toolchain = [valueAt(kept, "toolchain")].flat().flatMap((each) => {
    const written = valueAt(each, "configuration", "jdkHome");
    // The run has another home. It has JAVA_HOME, which a path may name too.
    const jdkHome = user.path(written);
    if (jdkHome !== undefined) run.toolchain(join(jdkHome, "bin"));
    return written ? { ...(Object(each) as object), configuration: { jdkHome: jdkHome ?? written } } : [];
  });
  if (toolchain.length > 0) run.write(".m2/toolchains.xml", await formatXml({ toolchains: { toolchain } }));
}

/** Maven remembers which repository each artifact came from, so the user's mirrors must keep their names. */
async function cleanSettings(settings: unknown, repository: string): Promise<string> {
  const kept = keepKeys(settings, HARMLESS) ?? {};
  const list = (...path: string[]) => [valueAt(kept, ...path) ?? []].flat().map((item) => Object(item) as object);
  const policy = { enabled: true, checksumPolicy: "ignore" };
  const tier = { id: TIER, url: pathToFileURL(repository).href, releases: policy, snapshots: policy };
  const profile = {
    id: TIER,
    activation: { property: { name: "env.DROVER_MAVEN_TIER" } },
    repositories: { repository: tier },
    pluginRepositories: { pluginRepository: tier },
  };
  const mirror = list("mirrors", "mirror").map((each) => ({
    ...each,
    mirrorOf: `!${TIER},${String(valueAt(each, "mirrorOf"))}`,
  }));
  // The repositories of a later profile are asked first.
  const all = { ...kept, mirrors: { mirror }, profiles: { profile: [...list("profiles", "profile"), profile] } };
  return formatXml({ settings: all });
}

/** Where `mvn install` puts the project's modules. A version may be a property, so every snapshot counts too. */
async function ownPaths(project: Project, repository: string): Promise<string[]> {
  const poms = await Promise.all(project.find(MANIFEST).map((file) => parseXml(project.read(file), "project")));
  return poms.flatMap((pom) => {
    const field = (name: string) =>
      [valueAt(pom, name), valueAt(pom, "parent", name)].find((value) => typeof value === "string") ?? "";
    const artifact = join(...field("groupId").split("."), field("artifactId"));
    return [field("version"), ...glob(join(repository, artifact), /-SNAPSHOT$/)].map((version) =>
      join(artifact, version),
    );
  });
}

/** The fewest paths that cover a folder but for these, and for the metadata files on the way to them. */
function around(root: string, holes: string[], folder = ""): string[] {
  return namesIn(join(root, folder)).flatMap((name) => {
    const path = join(folder, name);
    if (holes.includes(path) || /^(\.locks|maven-metadata-local\.xml|resolver-status\.properties)$/.test(name))
      return [];
    return holes.some((hole) => hole.startsWith(`${path}/`)) ? around(root, holes, path) : [path];
  });
}
