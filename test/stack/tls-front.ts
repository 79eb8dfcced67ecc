import { randomBytes } from "node:crypto";
import { once } from "node:events";
import { readFileSync } from "node:fs";
import { connect, constants, createSecureServer } from "node:http2";
import { join } from "node:path";
import { execa } from "execa";
import { scratch } from "../support/shared-stack.ts";

const SERVER_NAME = "temporal.test";
const UNAUTHENTICATED = 16;

/** Stands before a Temporal as a hosted one's does: it wants TLS, a client certificate of its own CA and an API key. */
export async function startTlsFront(address: string) {
  const pki = await certificates();
  const apiKey = randomBytes(16).toString("hex");
  const [key, cert, ca] = ["server.key", "server.crt", "ca.crt"].map((name) => readFileSync(join(pki, name)));
  const server = createSecureServer({ key, cert, ca, requestCert: true, rejectUnauthorized: true, noDelay: true });
  const sessions = new Set();
  server.on("session", (near) => {
    const dial = () => connect(`http://${address}`).on("error", () => near.destroy());
    let far = dial();
    sessions.add(near.on("error", () => {}).on("close", () => far.destroy()));
    near.on("stream", (call, headers) => {
      call.on("error", () => {});
      // Temporal sends a connection away after five minutes.
      if (far.closed || far.destroyed) far = dial();
      if (headers.authorization === `Bearer ${apiKey}`)
        return relay(call, far.request({ ...headers, ":scheme": "http" }));
      const refusal = {
        "content-type": "application/grpc",
        "grpc-status": UNAUTHENTICATED,
        "grpc-message": "wrong key",
      };
      call.respond(refusal, { endStream: true });
    });
  });
  await once(server.listen(0, "127.0.0.1"), "listening");
  return {
    env: {
      TEMPORAL_ADDRESS: `127.0.0.1:${server.address().port}`,
      TEMPORAL_API_KEY: apiKey,
      TEMPORAL_TLS_SERVER_NAME: SERVER_NAME,
      TEMPORAL_TLS_SERVER_CA_CERT_PATH: join(pki, "ca.crt"),
      TEMPORAL_TLS_CLIENT_CERT_PATH: join(pki, "client.crt"),
      TEMPORAL_TLS_CLIENT_KEY_PATH: join(pki, "client.key"),
    },
    stop() {
      for (const session of sessions) session.destroy();
      server.close();
    },
  };
}

/** gRPC puts a call's status in the trailers, or in the headers if there is no body. */
function relay(call, onward) {
  let trailers = {};
  call.pipe(onward);
  call.on("close", () => onward.close(constants.NGHTTP2_CANCEL));
  call.on("wantTrailers", () => call.sendTrailers(trailers));
  onward.on("error", () => call.destroy()).on("trailers", (given) => (trailers = given));
  onward.on("response", (headers) => {
    if (call.closed || call.destroyed) return;
    if ("grpc-status" in headers) return call.respond(headers, { endStream: true });
    call.respond(headers, { waitForTrailers: true });
    onward.pipe(call);
  });
}

async function certificates() {
  const cwd = scratch();
  const request = (name: string, ...more: string[]) =>
    execa({ cwd })`openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -days 2
      -subj /CN=${name} -keyout ${name}.key -out ${name}.crt ${more}`;
  await request("ca");
  const signed = ["-CA", "ca.crt", "-CAkey", "ca.key", "-addext", "basicConstraints=CA:FALSE"];
  await request("server", ...signed, "-addext", `subjectAltName=DNS:${SERVER_NAME}`);
  await request("client", ...signed);
  return cwd;
}
