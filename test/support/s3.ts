import { randomBytes } from "node:crypto";
import { once } from "node:events";
import { existsSync, mkdtempSync, rmSync, writeFileSync } from "node:fs";
import { type AddressInfo, connect, createServer, type Socket } from "node:net";
import { tmpdir } from "node:os";
import { join } from "node:path";
import { setTimeout as sleep } from "node:timers/promises";
import { S3 } from "@aws-sdk/client-s3";
import { execa } from "execa";
import { fetchProgram } from "../../client/stack/programs/fetch.ts";
import { condaSources, pathDirectories } from "../../client/stack/programs/sources.ts";
import { readSettings } from "../../store/settings/settings.ts";

process.env.AWS_SDK_JS_NODE_VERSION_SUPPORT_WARNING_DISABLED = "true";

const PORT_FLAGS = ["master", "volume", "filer", "s3"].flatMap((part) => [`-${part}.port`, `-${part}.port.grpc`]);

export type S3Server = Awaited<ReturnType<typeof startS3>>;

/**
 * A real SeaweedFS on loopback, with one bucket. Give `env` to Drover, and call `stop` at the end. Drover reaches it
 * through a relay: `cut` breaks every connection and resets new ones, until `mend`. `client` does not use the relay.
 */
export async function startS3() {
  const credentials = { accessKeyId: "drover-test", secretAccessKey: randomBytes(20).toString("hex") };
  const directory = mkdtempSync(join(process.env.DROVER_TEST_ROOT ?? tmpdir(), "s3-"));
  const bucket = "drover";
  const { server, port, client } = await serve(await obtainSeaweed(), { directory, credentials, bucket });
  const relay = await relayTo(port);
  return {
    env: {
      DROVER_BLOBS: `s3://${bucket}/blobs`,
      AWS_ENDPOINT_URL: `http://127.0.0.1:${relay.port}`,
      AWS_ACCESS_KEY_ID: credentials.accessKeyId,
      AWS_SECRET_ACCESS_KEY: credentials.secretAccessKey,
      AWS_EC2_METADATA_DISABLED: "true",
    },
    bucket,
    client,
    cut: relay.cut,
    /** Answers every request with 403, until `mend`. */
    refuse: relay.refuse,
    mend: relay.mend,
    /** Breaks one connection, after this many more bytes of answers. */
    breakAfter: relay.breakAfter,
    async stop() {
      relay.close();
      client.destroy();
      server.kill("SIGKILL");
      await server;
      rmSync(directory, { recursive: true, force: true });
    },
  };
}

async function obtainSeaweed() {
  const inspect = async (directory: string) => [join(directory, "weed")].find((path) => existsSync(path));
  for (const directory of pathDirectories()) if (await inspect(directory)) return join(directory, "weed");
  const cure = "Put SeaweedFS's `weed` on the PATH, or micromamba to have it fetched.";
  return fetchProgram(
    {
      title: "SeaweedFS",
      cacheName: "seaweedfs",
      directories: [],
      inspect,
      sources: condaSources("seaweedfs>=4"),
      cure,
    },
    { cacheDirectory: readSettings(process.env).cacheDirectory, onProgress() {} },
  );
}

interface Site {
  directory: string;
  credentials: { accessKeyId: string; secretAccessKey: string };
  bucket: string;
}

/** Starts over if the server exits, since another process may have taken one of its ports. */
async function serve(weed: string, site: Site, triesLeft = 3) {
  const { credentials, bucket: Bucket } = site;
  const cwd = mkdtempSync(join(site.directory, "data-"));
  const keys = [{ accessKey: credentials.accessKeyId, secretKey: credentials.secretAccessKey }];
  const identities = [{ name: "drover", credentials: keys, actions: ["Admin", "Read", "Write", "List"] }];
  writeFileSync(join(cwd, "s3.json"), JSON.stringify({ identities }));
  const ports = await freePorts(PORT_FLAGS.length);
  const flags = `-dir=. -ip=127.0.0.1 -ip.bind=127.0.0.1 -master.telemetry=false -master.peers=none
    -master.volumeSizeLimitMB=1024 -volume.max=64 -volume.minFreeSpace=0 -filer -filer.localSocket=filer.sock
    -s3 -s3.config=s3.json -s3.localSocket=s3.sock -s3.port.iceberg=0`.split(/\s+/);
  const args = ["server", ...flags, ...PORT_FLAGS.map((flag, index) => `${flag}=${ports[index]}`)];
  const server = execa(weed, args, { cwd, env: { HOME: cwd }, extendEnv: false, stdin: "ignore", reject: false });
  const port = ports[PORT_FLAGS.indexOf("-s3.port")]!;
  const endpoint = `http://127.0.0.1:${port}`;
  const client = new S3({ endpoint, credentials, region: "us-east-1", forcePathStyle: true, maxAttempts: 1 });
  for (let tries = 0; tries < 1000 && server.exitCode === null; tries++) {
    try {
      await client.headBucket({ Bucket }).catch(() => client.createBucket({ Bucket }));
      await client.putObject({ Bucket, Key: "ready", Body: "ready" });
      return { server, port, client };
    } catch {
      await sleep(100);
    }
  }
  server.kill("SIGKILL");
  const { stderr } = await server;
  if (triesLeft === 1) throw new Error(`SeaweedFS did not start:\n${stderr.slice(-2000)}`);
  return serve(weed, site, triesLeft - 1);
}

async function freePorts(count: number) {
  const servers = Array.from({ length: count }, () => createServer().listen(0, "127.0.0.1"));
  await Promise.all(servers.map((server) => once(server, "listening")));
  const ports = servers.map((server) => (server.address() as AddressInfo).port);
  await Promise.all(servers.map((server) => once(server.close(), "close")));
  return ports;
}

async function relayTo(port: number) {
  const sockets = new Set<Socket>();
  let isCut = false;
  let bytesLeft = Infinity;
  let isRefusing = false;
  const server = createServer({ noDelay: true }, (near) => {
    near.on("error", () => {});
    if (isCut) return void near.resetAndDestroy();
    if (isRefusing)
      return void near.resume().end("HTTP/1.1 403 Forbidden\r\nContent-Length: 0\r\nConnection: close\r\n\r\n");
    const far = connect({ port, host: "127.0.0.1", noDelay: true }).on("error", () => near.destroy());
    sockets.add(near);
    near.on("close", () => sockets.delete(near) && far.destroy());
    near.pipe(far).pipe(near);
    far.on("data", ({ length }) => {
      if ((bytesLeft -= length) > 0) return;
      bytesLeft = Infinity;
      near.destroy();
    });
  });
  await once(server.listen(0, "127.0.0.1"), "listening");
  const cut = () => {
    isCut = true;
    for (const socket of sockets) socket.destroy();
  };
  return {
    port: (server.address() as AddressInfo).port,
    cut,
    refuse: () => {
      isRefusing = true;
      for (const socket of sockets) socket.destroy();
    },
    mend: () => void (isCut = isRefusing = false),
    breakAfter: (bytes: number) => void (bytesLeft = bytes),
    close() {
      cut();
      server.close();
    },
  };
}
