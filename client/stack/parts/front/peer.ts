import { execFile } from "node:child_process";
import { readFile } from "node:fs/promises";
import type { Socket } from "node:net";
import { release } from "node:os";
import { promisify } from "node:util";

/** As /proc/net writes them. An address of IPv4 ends in the same way when it is mapped to IPv6. */
const IN_PROC: Record<string, string> = { "127.0.0.1": "0100007F", "::1": `${"0".repeat(24)}01000000` };
/** A table that changes as it is read can leave a row out. */
const TABLE_READS = 3;

/** For a server with `pauseOnConnect`. Closes the connections of other users unread, and passes the rest on paused. */
export function ownerOnly(accept: (socket: Socket) => void): (socket: Socket) => void {
  const isOwners = process.platform === "linux" ? isOwnersInProc : isOwnersInLsof;
  return (socket) => {
    socket.on("error", () => {});
    isOwners(socket)
      .then((mayEnter) => (mayEnter && !socket.destroyed ? accept(socket) : void socket.destroy()))
      .catch(() => socket.destroy());
  };
}

async function isOwnersInProc({ remoteAddress = "", remotePort = 0, localPort = 0 }: Socket): Promise<boolean> {
  const address = IN_PROC[remoteAddress];
  if (address === undefined) return false;
  const end = (port: number) => `${address}:${port.toString(16).toUpperCase().padStart(4, "0")}`;
  const [from, to] = [end(remotePort), end(localPort)];
  for (let reads = 0; reads < TABLE_READS; reads++) {
    for (const table of remoteAddress === "::1" ? ["tcp6"] : ["tcp", "tcp6"]) {
      for (const row of (await readFile(`/proc/net/${table}`, "latin1")).split("\n")) {
        if (!row.includes(from)) continue;
        const [, local = "", remote = "", , , , , uid, , inode] = row.trim().split(/\s+/);
        // What is left of a closed socket has no inode, and claims to be root's.
        if (local.endsWith(from) && remote.endsWith(to)) return inode !== "0" && isOwner(Number(uid));
      }
    }
  }
  return false;
}

/** WSL brings the connections of Windows's browsers in through a relay that is root's. */
function isOwner(uid: number): boolean {
  return uid === process.geteuid?.() || (uid === 0 && /microsoft/i.test(release()));
}

async function isOwnersInLsof({ remoteAddress, remotePort, localPort }: Socket): Promise<boolean> {
  const args = ["-nPa", "-u", String(process.geteuid?.()), `-iTCP:${remotePort}`, "-Fn"];
  const { stdout } = await promisify(execFile)("/usr/sbin/lsof", args);
  return stdout.split("\n").includes(`n${remoteAddress}:${remotePort}->127.0.0.1:${localPort}`);
}
