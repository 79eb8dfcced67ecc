import { join } from "node:path";
import { pathToFileURL } from "node:url";
import { HOME } from "../../core/sandbox/environment.ts";
import { namesIn, realPathOf, textAt } from "./disk.ts";
import type { Ecosystem } from "./ecosystem.ts";
import { lineValue, mayHoldCredential, urlsIn, withCleanUrls } from "./settings.ts";
import type { User } from "./user.ts";

const MANIFEST = /^go\.(mod|work)$/;
const SETTINGS = "GOFLAGS GOTOOLCHAIN GOPRIVATE GONOPROXY GONOSUMDB GOSUMDB GOINSECURE GOEXPERIMENT CGO_ENABLED".split(
  " ",
);

export const go: Ecosystem = {
  markers: MANIFEST,
  reads: new RegExp(`^(${[...SETTINGS, "GOENV", "GOPATH", "GOMODCACHE", "GOPROXY", "GOROOT"].join("|")})$`),
  inherited: ["go.work"],
  missing: /module lookup disabled by GOPROXY=off|toolchain not available/,
  downloads: ["go/pkg"],
  // The user's own holds what all their other projects compile to.
  caches: [".cache/go-build"],
  areCachesLasting: true,

  provide(run, _project, user) {
    const setting = settingsOf(user);
    for (const name of SETTINGS) {
      const value = setting(name);
      if (value !== undefined && !(name === "GOFLAGS" && mayHoldCredential(value))) run.set(name, withCleanUrls(value));
    }
    run.set("GOCACHE", `${HOME}/.cache/go-build`);
    const workspace = user.path(setting("GOPATH")?.split(":")[0]) ?? user.home("go");
    const modules = user.path(setting("GOMODCACHE")) ?? join(workspace, "pkg/mod");
    const proxies = [withCleanUrls(setting("GOPROXY") ?? defaultProxy(user) ?? "")];
    if (run.show(modules)) {
      // These clones keep the URLs that they were fetched from.
      run.hide(join(modules, "cache/vcs"));
      // With nothing to add, the cache serves where it is, at a path that the build cache knows in every copy.
      run.set("GOMODCACHE", modules, "offline");
      proxies.unshift(pathToFileURL(join(modules, "cache/download")).href);
    }
    run.set("GOPROXY", "off", "offline");
    // Go's own default cannot be added to, so where it is not known it stands alone.
    if (proxies.at(-1) !== "") run.set("GOPROXY", proxies.join(","), "online");
  },

  async registries(clients) {
    const [proxies = "", sums = ""] = (await clients.ask(["go", "env", "GOPROXY", "GOSUMDB"])).split("\n");
    const [name = "", url = `https://${name.split("+")[0]}`] = sums.split(" ");
    return [...urlsIn(proxies), ...(["", "off"].includes(name) ? [] : [url])];
  },

  linked: (project) => project.pathsIn(MANIFEST, /(?:=>|^\s*(?:use)?)\s*"?((?:\.\.|\/(?!\/))[^\s"]*)/gm),
};

/** A variable wins over what `go env -w` wrote. */
function settingsOf(user: User): (name: string) => string | undefined {
  const written = textAt(user.named("GOENV") ?? user.native("config", "go/env"));
  return (name) => user.variables[name] || lineValue(written, name) || undefined;
}

/** The installation has Go's defaults in a file. Package managers put a link to its program on PATH. */
function defaultProxy(user: User): string | undefined {
  const bin = user.searchPath.find((folder) => namesIn(folder).includes("go"));
  const root = user.named("GOROOT") ?? join(realPathOf(`${bin}/go`) ?? "/", "../..");
  return lineValue(textAt(join(root, "go.env")), "GOPROXY");
}
