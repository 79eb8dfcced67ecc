// Loaded into every Node process of a sandbox that has granted hosts. Before Node 22.21, `fetch` ignores the proxy
// variables. Nothing more is loaded until its first call.
"use strict";

const DISPATCHER = Symbol.for("undici.globalDispatcher.1");

function openTunnel(host, port) {
  const proxy = new URL(process.env.HTTPS_PROXY);
  const path = `${host.includes(":") ? `[${host}]` : host}:${port}`;
  const options = { host: proxy.hostname, port: proxy.port, method: "CONNECT", path, headers: { host: path } };
  return new Promise((resolve, reject) => {
    const request = require("node:http").request({ ...options, agent: false });
    request.on("connect", ({ statusCode, statusMessage }, socket) => {
      if (statusCode === 200) return resolve(socket);
      socket.destroy();
      reject(new Error(`The proxy answered ${statusCode} ${statusMessage} for ${path}`));
    });
    request.on("error", reject).end();
  });
}

async function connect({ hostname, protocol, port, servername }) {
  const [net, events] = [require("node:net"), require("node:events")];
  const host = hostname.replace(/^\[|\]$/g, "");
  const isSecure = protocol === "https:";
  const target = Number(port) || (isSecure ? 443 : 80);
  const isDirect = !process.env.HTTPS_PROXY || (process.env.NO_PROXY ?? "").split(",").includes(host);
  const socket = isDirect ? net.connect({ host, port: target, noDelay: true }) : await openTunnel(host, target);
  if (isDirect) await events.once(socket, "connect");
  if (!isSecure) return socket;
  const name = net.isIP(host) ? undefined : servername || host;
  const secure = require("node:tls").connect({ socket, host, servername: name, ALPNProtocols: ["http/1.1"] });
  await events.once(secure, "secureConnect");
  return secure;
}

if (!process.allowedNodeEnvironmentFlags.has("--use-env-proxy") && typeof globalThis.fetch === "function") {
  const original = globalThis.fetch;
  let isPrepared = false;
  globalThis.fetch = function fetch(...parameters) {
    if (!isPrepared) {
      isPrepared = true;
      // Naming Response loads Node's HTTP client, which sets up its default dispatcher. One of another
      // class is the program's own choice.
      Reflect.get(globalThis, "Response");
      const Agent = globalThis[DISPATCHER].constructor;
      const options = { connect: (to, done) => connect(to).then((socket) => done(null, socket), done) };
      if (Agent.name === "Agent") globalThis[DISPATCHER] = new Agent(options);
    }
    return original(...parameters);
  };
}
