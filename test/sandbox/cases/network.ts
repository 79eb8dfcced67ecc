import { createSocket } from "node:dgram";
import { once } from "node:events";
import { existsSync, writeFileSync } from "node:fs";
import { connect, createServer } from "node:net";
import { join } from "node:path";
import { setTimeout as sleep } from "node:timers/promises";
import { ancestorOf, listProcesses, printed, python, sh, until } from "../../support/sandbox.ts";
import { printWhatWorks } from "./host.ts";

/** Serves one line on a port until the sandbox closes. */
async function serve(sandbox, port, line) {
  const code = `import socket
server = socket.create_server(("", ${port}))
while True: server.accept()[0].send(b"${line}\\n")`;
  python(sandbox, code).catch(() => {});
  await until(() => sandbox.isListening(port));
}

const readFrom = (sandbox, port) => sh(sandbox, `head -1 </dev/tcp/127.0.0.1/${port}`);

export function describeNetwork({ backend, folder, open }) {
  const servers = [];
  let connections = 0;
  async function listenOnHost(address) {
    const server = createServer((socket) => (connections++, socket.end())).listen(address);
    servers.push(server);
    await once(server, "listening");
    return server.address();
  }
  afterEach(() => {
    for (const server of servers.splice(0)) server.close();
    connections = 0;
  });

  describe("the network", () => {
    test("the host's listeners are out of reach by every kind of socket", async () => {
      const { port } = await listenOnHost({ host: "127.0.0.1", port: 0 });
      const path = join(folder(), "s");
      await listenOnHost({ path });
      const name = `drover-test-${Math.random()}`;
      await listenOnHost({ path: `\0${name}` });
      const datagrams = [];
      const udp = createSocket("udp4", (message) => datagrams.push(message)).bind(0, "127.0.0.1");
      servers.push(udp);
      await once(udp, "listening");
      const attempts = [
        "socket().connect(to)",
        `socket().connect(("0.0.0.0", ${port}))`,
        `socket(AF_INET6).connect(("::ffff:127.0.0.1", ${port}))`,
        "socket(AF_INET, SOCK_STREAM, 262).connect(to)",
        "socket().sendto(b'x', MSG_FASTOPEN, to)",
        `socket(AF_UNIX).connect("${path}")`,
        `(os.symlink("${path}", "link"), socket(AF_UNIX).connect("link"))`,
        `socket(AF_UNIX).connect(b"\\0${name}")`,
        `socket(AF_UNIX).connect(b"\\0${name}".ljust(108, b"\\0"))`,
        `socket(AF_UNIX).bind("${path}.new")`,
        `(s := socket(AF_INET, SOCK_DGRAM), s.connect(("127.0.0.1", ${udp.address().port})), s.send(b'x'), s.send(b'x'))`,
      ];
      // Where a datagram is sent, it goes to the sandbox's own loopback.
      const send = (family, host) =>
        `socket(${family}, SOCK_DGRAM).sendto(b'x', ("${host}", ${udp.address().port})) and os.read(-1, 1)`;
      attempts.push(send("AF_INET", "127.0.0.1"), send("AF_INET6", "::ffff:127.0.0.1"));
      const code = `import os\nfrom socket import *\nto = ("127.0.0.1", ${port})${printWhatWorks(attempts)}`;
      expect([await python(await open(), code), connections, datagrams]).toEqual([printed(""), 0, []]);
    });

    test("two sandboxes and the host each have their own listener on one port", async () => {
      const { port } = await listenOnHost({ host: "127.0.0.1", port: 0 });
      const [first, second, third] = [await open(), await open(), await open()];
      await Promise.all([serve(first, port, "first"), serve(second, port, "second")]);
      expect([await readFrom(first, port), await readFrom(second, port)]).toEqual([
        printed("first\n"),
        printed("second\n"),
      ]);
      expect([(await readFrom(third, port)).exitCode, await third.isListening(port), connections]).toEqual([
        1,
        false,
        0,
      ]);
      await once(connect(port, "127.0.0.1").resume(), "end");
      expect(connections).toBe(1);
    });

    test.each([
      ["AF_INET", "127.0.0.1", "s.connect_ex(to)"],
      ["AF_INET6", "::1", "s.setblocking(False); s.connect_ex(to)"],
    ])("a connect that outlasts its listener never reaches the port's next owner (%#)", async (family, host, begin) => {
      // The first connection fills the queue, so the second one's SYN is ignored, and sent again a second later.
      const code = `
import os, threading, time
from socket import *
server = create_server(("${host}", 0), family=${family}, backlog=0); to = server.getsockname()[:2]
first, s = create_connection(to), socket(${family})
def connect(): ${begin}
def state(): return s.getsockopt(IPPROTO_TCP, TCP_INFO, 1)[0]
thread = threading.Thread(target=connect); thread.start()
while state() != 2: time.sleep(0.005)
for option in [(IPPROTO_IP, 21), (IPPROTO_IPV6, 73)]:
    try: s.setsockopt(*option, 0)
    except OSError: pass
print(to[1], os.getpid(), flush=True)
while not os.path.exists("close"): time.sleep(0.005)
server.close(); open("closed", "w")
while state() == 2: time.sleep(0.005)
thread.join()
try: print(s.getpeername())
except OSError: print("not connected")`;
      const sandbox = await open();
      const path = (name) => join(sandbox.root, "workspace", name);
      let line = "";
      const running = python(sandbox, code, { onOutput: (_stream, chunk) => void (line += chunk) });
      await until(() => line.includes("\n"));
      const [port, pid] = line.split(" ").map(Number);
      // Where the init could step in, it is held up for longer than the SYN takes to come again.
      const init =
        backend === "directory" &&
        ancestorOf(
          listProcesses().find((found) => found.pid === pid),
          1,
        );
      if (init) process.kill(init.pid, "SIGSTOP");
      writeFileSync(path("close"), "");
      await until(() => existsSync(path("closed")));
      await listenOnHost({ host, port });
      if (init) await sleep(1300).then(() => process.kill(init.pid, "SIGCONT"));
      expect([(await running).stdout, connections]).toEqual([expect.stringContaining("not connected"), 0]);
    });

    test("a connect waits for room in the queue, and afterwards hears that its peer has gone", async () => {
      const code = `
import time
from socket import *
server = create_server(("127.0.0.1", 0), backlog=0); to = server.getsockname()
first, late = create_connection(to), socket(); late.setblocking(False); late.connect_ex(to)
for s in [first, late]:
    server.accept()[0].close(); time.sleep(0.05)
    try:
        while True: s.send(b"x"); time.sleep(0.01)
    except ConnectionError: print("gone")`;
      expect(await python(await open(), code)).toEqual(printed("gone\ngone\n"));
    });

    test("a socket can be used however many were made after it", async () => {
      const code = `
from socket import *
server, held = socket(), [socket(AF_UNIX) for _ in range(600)]
for _ in range(600): socket().close()
server.bind(("127.0.0.1", 8123)); server.listen()
for index, s in enumerate(held): s.bind(f"\\0{index}")
print(create_connection(("127.0.0.1", 8123)).getpeername()[1])`;
      expect(await python(await open(), code)).toEqual(printed("8123\n"));
    });

    test("ports behave as a program expects, and no listener is open beyond the loopback", async () => {
      const code = `
import errno, os
from socket import *
v4, v6 = create_server(("", 8123)), create_server(("::", 8123), family=AF_INET6)
print(v4.getsockname()[1], v6.getsockname()[1])
create_connection(("::1", 8123)); v6.accept()
try: create_server(("", 8123))
except OSError as error: print(errno.errorcode[error.errno])
v4.close(); create_server(("", 8123)).close()
unbound = socket(); unbound.listen()
client = socket(); client.setsockopt(SOL_SOCKET, SO_KEEPALIVE, 1); client.bind(("127.0.0.1", 0))
client.connect(("127.0.0.1", unbound.getsockname()[1])); print(client.getsockopt(SOL_SOCKET, SO_KEEPALIVE))
client.close(); print(unbound.accept()[0].recv(1))
anywhere = create_server(("::", 0), family=AF_INET6, dualstack_ipv6=True)
create_connection(("127.0.0.1", anywhere.getsockname()[1]))
print(unbound.getsockname()[0], anywhere.getsockname()[0], anywhere.accept()[1][0])
has_namespaces = os.getppid() == 1
print(has_namespaces or all(s.getsockopt(SOL_SOCKET, SO_BINDTODEVICE, 16) == b"lo\\0" for s in [v6, unbound, anywhere]))`;
      expect(await python(await open(), code)).toEqual(
        printed("8123 8123\nEADDRINUSE\n1\nb''\n0.0.0.0 :: ::ffff:127.0.0.1\nTrue\n"),
      );
    });

    test("the proxy's port and relayed ports lead to the worker, half-closes included", async () => {
      const { port } = await listenOnHost({ host: "127.0.0.1", port: 0 });
      const accept = (socket, via) => {
        let bytes = 0;
        socket.on("data", (chunk) => (bytes += chunk.length));
        socket.on("end", () => socket.end(`${via.type} ${via.port} ${bytes}`));
      };
      const code = `
import os, socket
for to in [("127.0.0.1", int(os.environ["https_proxy"].split(":")[2])), ("127.0.0.1", ${port}), ("::1", ${port})]:
    s = socket.create_connection(to); s.sendall(bytes(3000000)); s.shutdown(socket.SHUT_WR); print(s.makefile().read())`;
      const sandbox = await open({ egress: { relayedPorts: [port], accept } });
      const relayed = `relay ${port} 3000000\n`;
      expect([await python(sandbox, code), connections]).toEqual([
        printed(`proxy undefined 3000000\n${relayed}${relayed}`),
        0,
      ]);
    });

    test("a connection to the worker ends with its sandbox", async () => {
      const sockets = [];
      const sandbox = await open({
        egress: { relayedPorts: [80], accept: (socket) => (sockets.push(socket), socket.write("hi\n")) },
      });
      expect(await readFrom(sandbox, 80)).toEqual(printed("hi\n"));
      await sandbox.close();
      expect(sockets.map((socket) => socket.destroyed)).toEqual([true]);
    });
  });
}
