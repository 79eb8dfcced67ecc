import { dirname } from "node:path";
import { missingPackageIn, userRegistries } from "../../store/ecosystems/environment.ts";
import { repeatAsOtherUser } from "../support/ordinary-user.ts";
import { useBackends } from "../support/workspace.ts";
import { CASES, SECRET } from "./cases.ts";
import { startRegistry } from "./registry.ts";
import { findTools } from "./tools.ts";
import { makeUser } from "./user.ts";

const backends = useBackends();
const tools = await findTools();
let registry;
beforeAll(async () => {
  registry = await startRegistry(backends.folder(), { PATH: `${tools.poetry}:/usr/bin:/bin` });
});

const filled = (texts = {}) =>
  Object.fromEntries(
    Object.entries<string>(texts).map(([name, text]) => [
      name,
      text.replaceAll("LOGIN", `http://me:${SECRET}@${registry.host}`).replaceAll("REGISTRY/", `${registry.url}/`),
    ]),
  );
const userOf = ({ tools: names, settings, variables }) =>
  makeUser(backends, {
    path: names.map((name) => tools[name]),
    settings: filled(settings),
    variables: filled(variables),
  });

const offline = { egress: { relayedPorts: [], accept: (socket) => socket.destroy() } };
const online = () => ({
  egress: {
    relayedPorts: [registry.port],
    hasGrantedHosts: true,
    accept: (socket) => registry.server.emit("connection", socket) && socket.resume(),
  },
});

describe.each(["overlay", "directory"])("on %s", (backend) => {
  test.each(Object.keys(CASES))("%s: the user's packages are there, and their credentials are not", async (name) => {
    const { files, install, use, add, settings = {} } = CASES[name];
    const user = userOf(CASES[name]);
    const { mount, site } = await user.open(backend, { files: filled(files), prepare: install });
    const before = await user.fingerprint();

    const first = await mount(offline);
    expect(await first.output(use)).toBe("older");
    const originals = Object.keys(settings).map(user.at).join(" ");
    const seen = await first.sh(`env; cat ${originals}; grep -Rhs ${SECRET} ~ ${site.environment.readable.join(" ")}`);
    expect(seen.stdout + JSON.stringify(site)).not.toContain(SECRET);
    await first.close();

    if (add) expect(await (await mount(online())).output(add)).toBe("newer");
    expect(await user.fingerprint()).toBe(before);
  });

  test("uv fills an isolated environment from its cache, though the project has one of its own", async () => {
    const { mount } = await userOf(CASES.uv).open(backend, { files: CASES.uv.files, prepare: "uv sync" });
    expect(await (await mount(offline)).output("uv run -q --isolated python -c 'import app'")).toBe("older");
  });

  test("mise's shims give the version that the project pins, and none of the user's variables", async () => {
    const node = (version) => ({
      [`.local/share/mise/installs/node/${version}/bin/node`]: `#!/bin/sh\necho ${version} $KEY`,
    });
    const user = makeUser(backends, {
      path: [tools.mise, tools.node],
      variables: { PATH: "HOME/.local/share/mise/shims", MISE_OFFLINE: "1" },
      settings: {
        ...node("18.1.0"),
        ...node("22.2.0"),
        ".config/mise/config.toml": `[tools]\nnode = "18.1.0"\n[env]\nKEY = "${SECRET}"\n`,
      },
    });
    await user.sh("chmod +x .local/share/mise/installs/node/*/bin/node && mise reshim");
    const files = { "a/.tool-versions": "nodejs 22.2.0\n", "b/mise.toml": '[tools]\nnode = "22"\n' };
    const sandbox = await (await user.open(backend, { files })).mount(offline);
    expect(await sandbox.output("node; (cd a && node); (cd b && node)")).toBe("18.1.0\n22.2.0\n22.2.0");
  });

  test.each([
    ["v20\r\n", "v20.10.0"],
    ["lts/jod", "v22.1.0"],
    ["# The oldest that works\n20.9.0\n", "v20.9.0"],
  ])("nvm gives the version that .nvmrc pins as %j", async (pin, version) => {
    const versions = ["v2.0.0", "v20.9.0", "v20.10.0", "v22.1.0"];
    const installed = Object.fromEntries(
      versions.map((each) => [`.nvm/versions/node/${each}/bin/node`, `#!/bin/sh\necho ${each}`]),
    );
    const user = makeUser(backends, {
      path: [tools.node],
      settings: { ...installed, ".nvm/alias/lts/jod": "v22.1.0\n" },
    });
    await user.sh("chmod +x .nvm/versions/node/*/bin/node");
    const sandbox = await (await user.open(backend, { files: { ".nvmrc": pin } })).mount();
    expect(await sandbox.output("node")).toBe(version);
  });

  test("Playwright finds its browser, and not the profiles beside it", async () => {
    const user = makeUser(backends, {
      path: [tools.node],
      settings: { ".cache/ms-playwright/mcp-chrome-1/Cookies": SECRET },
    });
    const browser = `node -p 'require("playwright-core").chromium.executablePath()'`;
    const installed = new URL("../../node_modules/playwright-core", import.meta.url).pathname;
    const prepare = `mkdir node_modules && cp -r ${installed} node_modules && path=$(${browser})
      mkdir -p "$(dirname "$path")" && echo 'echo browser' > "$path" && chmod +x "$path"`;
    const files = { "package.json": '{"devDependencies": {"playwright-core": "*"}}' };
    const sandbox = await (await user.open(backend, { files, prepare })).mount();
    expect(await sandbox.output(`$(${browser})`)).toBe("browser");
    expect((await sandbox.sh(`cat ${user.at(".cache/ms-playwright/mcp-chrome-1/Cookies")}`)).stdout).toBe("");
  });

  test("a linked sibling is named, and works once it is granted, by a link or by a manifest's path", async () => {
    const user = makeUser(backends, { path: [tools.node, tools.cargo], settings: { ".ssh/key": SECRET } });
    const outside = backends.folder({
      "package.json": '{"name": "sibling", "version": "1.0.0"}',
      "index.js": 'console.log("npm")',
      "Cargo.toml": '[package]\nname = "sibling"\nversion = "1.0.0"\n',
      "src/lib.rs": 'pub const NAME: &str = "cargo";',
    });
    const path = `../../${outside.split("/").at(-1)}`;
    const files = {
      "package.json": "{}",
      "Cargo.toml": `[package]\nname = "app"\nversion = "1.0.0"\nedition = "2021"\n[dependencies]\nsibling = { path = "${path}" }\n`,
      "src/main.rs": 'fn main() { println!("{}", sibling::NAME) }',
    };
    const prepare = `npm install --offline --no-audit ${path} && ln -s ~/.ssh keys && ln -s ~ home`;
    const { site, mount } = await user.open(backend, { files, prepare });
    expect(site.linked).toEqual([outside]);

    const use = "node -r sibling -e 0 && cargo run -q";
    const granted = await mount({ readable: [outside] });
    expect(await granted.output(use)).toBe("npm\ncargo");
    await granted.close();
    expect((await (await mount()).sh(use)).exitCode).not.toBe(0);
  });

  test("a Rust test that was built in one copy reads the files of the copy that it runs in", async () => {
    const user = makeUser(backends, { path: [tools.cargo] });
    const files = {
      "Cargo.toml": '[package]\nname = "app"\nversion = "1.0.0"\n',
      "src/main.rs":
        'fn main() { print!("{}", std::fs::read_to_string(concat!(env!("CARGO_MANIFEST_DIR"), "/data")).unwrap()) }',
      data: "user",
    };
    const { mount } = await user.open(backend, { files, prepare: "cargo build" });
    const first = await mount();
    expect(await first.output("echo first > data; cargo run -q")).toBe("first");
    const second = await mount({}, (await first.snapshot()).tree);
    expect(await second.output("echo second > data; cargo run -q")).toBe("second");
  });

  test("commands have the user's time zone and locale, a terminal with colours, and none of their other variables", async () => {
    const variables = { TZ: "JST-9", LANG: "de_DE.UTF-8", LC_TIME: "C", TERM: "xterm-kitty", API_KEY: SECRET };
    const sandbox = await (await makeUser(backends, { path: [], variables }).open(backend, {})).mount();
    const script = 'date -d @0 +%H; echo "$LANG $LC_TIME ${NO_COLOR-}${API_KEY-}$(tput colors)"';
    expect(await sandbox.output(script)).toBe("09\nde_DE.UTF-8 C 256");
  });
});

test.each(["Go", "Cargo", "Maven", "Gradle", "uv"])("%s: a package that the user lacks is recognised", async (name) => {
  const { files, install, add } = CASES[name];
  const { mount } = await userOf(CASES[name]).open("overlay", { files: filled(files), prepare: install });
  const { stdout, stderr } = await (await mount(offline)).sh(add.replaceAll(" -q newer", " newer"));
  expect({ line: missingPackageIn(stdout + stderr), stdout, stderr }).toMatchObject({ line: expect.any(String) });
});

test.each(["npm", "Yarn with Plug'n'Play", "Bun", "pip, in the user site", "uv", "Go", "Cargo", "Maven"])(
  "%s: the user's mirror is among their registries, with no password",
  async (name) => {
    const { settings, tools: names, files } = CASES[name];
    // A client that kept its public default would be asked about that registry.
    const user = userOf({
      ...CASES[name],
      tools: names,
      settings: { ...CASES["pip, in the user site"].settings, ...settings },
    });
    const urls = await userRegistries(backends.folder({ ...filled(files), "bun.lock": "", "uv.lock": "" }), user.env);
    expect(urls.map((url) => new URL(url).host)).toContain(registry.host);
    expect(urls.join()).not.toContain(SECRET);
  },
);

repeatAsOtherUser(import.meta.url, {
  env: { DROVER_TEST_TOOLS: JSON.stringify(tools) },
  shown: Object.values(tools).map(dirname),
});
