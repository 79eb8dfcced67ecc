import { HOME } from "../../../core/sandbox/environment.ts";
import { glob } from "../disk.ts";
import type { Ecosystem } from "../ecosystem.ts";

const MANIFESTS = /^(package\.json|pyproject\.toml|requirements.*\.txt|pom\.xml|build\.gradle(\.kts)?|go\.mod)$/;
const PLACE = ".cache/ms-playwright";

export const playwright: Ecosystem = {
  markers: MANIFESTS,
  reads: /^PLAYWRIGHT_BROWSERS_PATH$/,

  provide(run, project, user) {
    if (!project.readAll(MANIFESTS).includes("playwright")) return;
    // Zero means that the browsers are inside the package.
    if (user.variables.PLAYWRIGHT_BROWSERS_PATH === "0") return run.set("PLAYWRIGHT_BROWSERS_PATH", "0");
    const cache = user.named("PLAYWRIGHT_BROWSERS_PATH") ?? user.native("cache", "ms-playwright");
    // Browser profiles, with the user's logins, lie beside the browsers.
    for (const name of glob(cache, /^(?!mcp-)[a-z_-]+-\d+$/)) {
      run.show(`${cache}/${name}`);
      run.link(`${PLACE}/${name}`, `${cache}/${name}`);
    }
    run.set("PLAYWRIGHT_BROWSERS_PATH", `${HOME}/${PLACE}`);
  },
};
