// Runs inside the sandbox, as the argument of `node --eval`: it can import built-in modules and types only.
import { once } from "node:events";
import http from "node:http";
import https from "node:https";
import { isIP, type Socket } from "node:net";
import { json } from "node:stream/consumers";
import { connect as connectTls } from "node:tls";
import { urlToHttpOptions } from "node:url";

export interface RequestInput {
  method: string;
  url: string;
  /** With names in lower case. */
  headers: Record<string, string>;
  body: string | undefined;
  isLoopback: boolean;
  maxBytes: number;
}

const input = (await json(process.stdin)) as RequestInput;
const url = new URL(input.url);
const answer = await exchange().catch((error: NodeJS.ErrnoException) => ({ error: error.message || error.code }));
process.stdout.write(JSON.stringify(answer), () => process.exit());

async function exchange(): Promise<object> {
  const request = await open();
  const [response] = (await once(request.end(input.body), "response")) as [http.IncomingMessage];
  const chunks: Buffer[] = [];
  let size = 0;
  for await (const chunk of response as AsyncIterable<Buffer>) {
    chunks.push(chunk);
    if ((size += chunk.length) > input.maxBytes) break;
  }
  return {
    status: response.statusCode,
    headers: response.headersDistinct,
    body: Buffer.concat(chunks).subarray(0, input.maxBytes).toString("base64"),
    isCut: size > input.maxBytes,
  };
}

async function open(): Promise<http.ClientRequest> {
  const options = { method: input.method, headers: { host: url.host, ...input.headers } };
  const isTls = url.protocol === "https:";
  if (input.isLoopback) return (isTls ? https : http).request(url, options);

  if (!process.env.HTTP_PROXY) throw new Error(`${url.host} is not granted: the task's grants.network must name it`);
  const proxy = new URL(process.env.HTTP_PROXY);
  const { hostname, auth, path } = urlToHttpOptions(url);
  if (!isTls) return http.request(proxy, { ...options, auth, path: url.origin + path });
  const socket = await tunnel(proxy);
  const host = hostname ?? "";
  const createConnection = () => connectTls({ socket, host, servername: isIP(host) ? undefined : host });
  return https.request(url, { ...options, createConnection });
}

async function tunnel(proxy: URL): Promise<Socket> {
  const path = `${url.hostname}:${url.port || 443}`;
  const request = http.request(proxy, { method: "CONNECT", path, headers: { host: path } }).end();
  const [response, socket, head] = (await once(request, "connect")) as [http.IncomingMessage, Socket, Buffer];
  if (response.statusCode === 200) return socket;
  throw new Error(`the proxy answered ${response.statusCode} ${response.statusMessage} ${head.toString()}`);
}
