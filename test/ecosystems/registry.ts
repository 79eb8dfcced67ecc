import { createHash } from "node:crypto";
import { existsSync, readFileSync, statSync } from "node:fs";
import { join } from "node:path";
import { execa } from "execa";
import { site } from "../support/network.ts";
import { writeFiles } from "../support/sandbox.ts";

/** The user has installed the first. A run adds the second. Each says its own name. */
const NAMES = ["older", "newer"];
const PNPM = new URL("../../node_modules/pnpm", import.meta.url).pathname;
export const PNPM_VERSION = JSON.parse(readFileSync(join(PNPM, "package.json"), "utf8")).version;

const sourcesOf = (name) => ({
  [`npm-${name}/package/package.json`]: JSON.stringify({ name, version: "1.0.0" }),
  [`npm-${name}/package/index.js`]: `console.log("${name}");`,
  [`wheel-${name}/${name}.py`]: `print("${name}")`,
  [`wheel-${name}/${name}-1.0.dist-info/METADATA`]: `Metadata-Version: 2.1\nName: ${name}\nVersion: 1.0\n`,
  [`wheel-${name}/${name}-1.0.dist-info/WHEEL`]: "Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: py3-none-any\n",
  [`wheel-${name}/${name}-1.0.dist-info/RECORD`]: "",
  [`pypi/${name}/index.html`]: `<a href="/${name}-1.0-py3-none-any.whl">${name}-1.0-py3-none-any.whl</a>`,
  [`module-${name}/example.com/${name}@v1.0.0/go.mod`]: `module example.com/${name}\n`,
  [`module-${name}/example.com/${name}@v1.0.0/a.go`]: `package ${name}\nconst Name = "${name}"\n`,
  [`go/example.com/${name}/@v/list`]: "v1.0.0\n",
  [`go/example.com/${name}/@v/v1.0.0.info`]: '{"Version":"v1.0.0"}',
  [`go/example.com/${name}/@v/v1.0.0.mod`]: `module example.com/${name}\n`,
  [`${name}-1.0.0/Cargo.toml`]: `[package]\nname = "${name}"\nversion = "1.0.0"\n`,
  [`${name}-1.0.0/src/lib.rs`]: `pub const NAME: &str = "${name}";\n`,
  [`maven/example/${name}/1/${name}-1.pom`]: `<project><modelVersion>4.0.0</modelVersion><groupId>example</groupId>
    <artifactId>${name}</artifactId><version>1</version><packaging>pom</packaging>
    <description>${name}</description></project>`,
});

const PACK = `
  tar -czf pnpm.tgz --transform s,^pnpm,package, -C "$0/.." pnpm
  for name; do
    tar -czf $name.tgz -C npm-$name package
    tar -czf $name-1.0.0.crate $name-1.0.0
    (cd wheel-$name && python3 -m zipfile -c ../$name-1.0-py3-none-any.whl *)
    (cd module-$name && python3 -c 'import sys, zipfile
with zipfile.ZipFile(sys.argv[1], "w") as archive:
    for path in sys.argv[2:]: archive.write(path)' ../go/example.com/$name/@v/v1.0.0.zip example.com/*/*)
  done`;

/** One server that is a registry for npm, pip, Go, Cargo and Maven, and also answers as their proxy. */
export async function startRegistry(folder: string, env: NodeJS.ProcessEnv) {
  for (const name of NAMES) writeFiles(folder, sourcesOf(name));
  await execa("bash", ["-ec", PACK, PNPM, ...NAMES], { cwd: folder, env });
  const hash = (algorithm, file, encoding) =>
    createHash(algorithm)
      .update(readFileSync(join(folder, file)))
      .digest(encoding);
  const served = await site((request, response) => {
    const path = join(folder, new URL(request.url!, "http://registry").pathname);
    const file = path.endsWith("/") ? `${path}index.html` : path;
    if (!existsSync(file) || !statSync(file).isFile()) return void response.writeHead(404).end();
    const type = file.endsWith(".html") ? "text/html" : "application/json";
    response.writeHead(200, { "content-type": type, "cache-control": "max-age=0" }).end(readFileSync(file));
  });
  served.server.on("connect", (_request, socket) => {
    socket.write("HTTP/1.1 200 OK\r\n\r\n");
    served.server.emit("connection", socket);
  });
  const release = (name, version) => ({
    name,
    version,
    dist: { tarball: `${served.url}/${name}.tgz`, integrity: `sha512-${hash("sha512", `${name}.tgz`, "base64")}` },
  });
  writeFiles(folder, {
    "cargo/config.json": JSON.stringify({ dl: `${served.url}/{crate}-{version}.crate` }),
    [`npm/pnpm/-/pnpm-${PNPM_VERSION}.tgz`]: readFileSync(join(folder, "pnpm.tgz")),
    [`npm/pnpm/${PNPM_VERSION}`]: JSON.stringify(release("pnpm", PNPM_VERSION)),
  });
  for (const name of NAMES) {
    const cksum = hash("sha256", `${name}-1.0.0.crate`, "hex");
    const versions = { "1.0.0": release(name, "1.0.0") };
    writeFiles(folder, {
      [`npm/${name}`]: JSON.stringify({
        name,
        "dist-tags": { latest: "1.0.0" },
        versions,
        time: { "1.0.0": "2020-01-01T00:00:00Z" },
      }),
      [`cargo/${name.slice(0, 2)}/${name.slice(2, 4)}/${name}`]: JSON.stringify({
        name,
        vers: "1.0.0",
        deps: [],
        cksum,
        features: {},
      }),
    });
  }
  return served;
}
