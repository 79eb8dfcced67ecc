import { readFileSync } from "node:fs";
import type { RequestListener } from "node:http";
import { createServer } from "node:https";
import { join } from "node:path";
import { execa } from "execa";
import { listen } from "./network.ts";
import { scratch } from "./shared-stack.ts";

const WHEEL = "greeting-1.0-py3-none-any.whl";

const SOURCES = {
  "package/package.json": JSON.stringify({ name: "greeting", version: "1.0.0" }),
  "package/index.js": 'console.log("hello from npm");',
  "greeting.py": 'print("hello from pip")',
  "greeting-1.0.dist-info/METADATA": "Metadata-Version: 2.1\nName: greeting\nVersion: 1.0\n",
  "greeting-1.0.dist-info/WHEEL": "Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: py3-none-any\n",
  "greeting-1.0.dist-info/RECORD": "",
  "project/greeting": "hello from git\n",
  hello: "hello from the web",
};

const BUILD = `
  tar -czf greeting.tgz package
  python3 -m zipfile -c ${WHEEL} greeting.py greeting-1.0.dist-info
  git -C project init -q && git -C project add . && git -C project -c user.name=a -c user.email=a@example.com commit -qm a
  git -C project update-server-info
  openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:prime256v1 -nodes -keyout key.pem -out certificate.pem \\
    -days 1 -subj /CN=localhost -addext subjectAltName=DNS:localhost,IP:127.0.0.1`;

/** One HTTPS server with a page, an npm package, a Python package and a git repository, each of which says hello. */
export async function registry() {
  const folder = scratch(SOURCES);
  await execa("bash", ["-ec", BUILD], { cwd: folder });
  const file = (path: string) => readFileSync(join(folder, path));
  const answer: RequestListener = (request, response) => {
    const { pathname, origin } = new URL(request.url!, `https://${request.headers.host}`);
    const version = { name: "greeting", version: "1.0.0", dist: { tarball: `${origin}/greeting.tgz` } };
    if (pathname === "/npm/greeting") {
      response.end(JSON.stringify({ "dist-tags": { latest: "1.0.0" }, versions: { "1.0.0": version } }));
    } else if (pathname === "/pypi/greeting/") {
      response.setHeader("content-type", "text/html").end(`<a href="/${WHEEL}">${WHEEL}</a>`);
    } else {
      try {
        response.end(file(pathname));
      } catch {
        response.writeHead(404).end();
      }
    }
  };
  const certificate = file("certificate.pem");
  const { host } = await listen(createServer({ key: file("key.pem"), cert: certificate }, answer));
  return { host, url: `https://${host}`, certificate };
}
