import { judge } from "../../client/stack/parts/front/origin.ts";

const site = { port: 20000, origin: "http://fresh.localhost:20000" };
const [fresh, lasting, earlier] = ["fresh.localhost:20000", "127.0.0.1:20000", "earlier.localhost:20000"];
const from = (relation: string, purpose = "empty") => ({ "sec-fetch-site": relation, "sec-fetch-dest": purpose });

test.each([
  ["a program", "POST", { host: lasting }, "serve"],
  ["the site's own page", "POST", { host: fresh, origin: site.origin, ...from("same-origin") }, "serve"],
  ["a link from elsewhere", "GET", { host: fresh, ...from("cross-site", "document") }, "serve"],
  ["a link that lasts", "GET", { host: lasting, ...from("none", "document") }, "redirect"],
  ["a browser that sends no metadata", "GET", { host: "localhost:20000", "user-agent": "Mozilla/5.0" }, "redirect"],
  ["a reload after a restart", "GET", { host: earlier, ...from("none", "document") }, "redirect"],
  ["a page that was left at the port", "POST", { host: lasting, ...from("same-origin") }, "refuse"],
  ["a page of an earlier start", "POST", { host: earlier, origin: `http://${earlier}` }, "refuse"],
  ["a form of another site", "POST", { host: fresh, ...from("cross-site", "document") }, "refuse"],
  ["a frame of another site", "GET", { host: fresh, ...from("cross-site", "iframe") }, "refuse"],
  ["a script tag on another port", "GET", { host: fresh, ...from("same-site", "script") }, "refuse"],
  ["a socket of another site", "GET", { host: fresh, origin: "http://site.test" }, "refuse"],
  ["a rebound name", "GET", { host: "localhost.site.test:20000" }, "refuse"],
  ["no name", "GET", {}, "refuse"],
])("%s", (_, method, headers, verdict) => {
  expect(judge(site, { method, url: "/", headers })).toBe(verdict);
});
