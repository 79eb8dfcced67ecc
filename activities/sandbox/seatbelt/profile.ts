import { ancestorsOf, isWithin } from "../../../core/paths.ts";

/** All paths are absolute and free of links, which is how Seatbelt matches them. */
export interface Access {
  readable: string[];
  /** Not readable, even inside a readable path. */
  hidden: string[];
  /** The sandbox's own folders: readable, even inside a hidden path. */
  own: string[];
  writable: string[];
  /** Ports of localhost that commands may connect to. */
  outboundPorts: number[];
  /** Ports that they may also serve on. */
  servedPorts: number[];
  /** Whether they may have the system check a certificate, as Go's TLS does. That service is not behind the proxy. */
  checksCertificates?: boolean;
}

export const MAC_SYSTEM_PATHS = [
  "/bin",
  "/sbin",
  "/usr",
  "/opt",
  "/System/Library",
  "/System/Cryptexes",
  "/System/Volumes/Preboot/Cryptexes",
  "/Library/Apple",
  "/Library/Developer",
  "/Library/Frameworks",
  "/Library/Java",
  // Without it, Apple's `git`, `python3`, `cc` and `make` take the licence of Xcode for not accepted.
  "/Library/Preferences/com.apple.dt.Xcode.plist",
  "/private/etc",
  "/private/var/db/dyld",
  "/private/var/db/timezone",
  "/private/var/select",
];

const BASE = `(version 1)
(deny default)
(allow process-exec process-fork)
(allow signal process-info* (target same-sandbox))
(allow sysctl-read (sysctl-name-prefix "hw.") (sysctl-name-prefix "machdep.cpu.") (sysctl-name-prefix "kern.os")
  (sysctl-name-prefix "kern.proc.pid.") (sysctl-name-prefix "kern.proc.pgrp.") (sysctl-name-prefix "net.routetable.")
  (sysctl-name "kern.argmax" "kern.hostname" "kern.maxfilesperproc" "kern.maxproc" "kern.ngroups" "kern.usrstack64"
    "kern.version" "sysctl.proc_cputype" "sysctl.proc_translated" "vm.loadavg"))
(allow mach-lookup (global-name "com.apple.system.opendirectoryd.libinfo"))
(allow ipc-posix-sem pseudo-tty)
(allow file-read-metadata)
(allow file-read* (literal "/" "/dev/random" "/dev/urandom"))
(allow file-read* file-write-data file-ioctl (literal "/dev/null" "/dev/zero" "/dev/ptmx") (subpath "/dev/fd"))
(allow file-read* file-write* file-ioctl (require-all (regex #"^/dev/ttys[0-9]+$") (extension "com.apple.sandbox.pty")))
(allow system-socket (socket-domain AF_UNIX))`;

/** What Apple's tools load, given the real path of `xcode-select -p`: all of an Xcode, whatever its name and place. */
export function developerTools(developerFolder: string): string {
  return developerFolder.replace(/(?<=\.app)\/Contents\/Developer$/, "");
}

/** The arguments of `sandbox-exec` that come before the command. No path is ever part of the profile's text. */
export function compileProfile(access: Access): string[] {
  const parameters: string[] = [];
  const filter = (kind: string) => (path: string) => `(${kind} (param "P${parameters.push(path) - 1}"))`;
  const under = (paths: string[]) => paths.map(filter("subpath"));
  // A rule with no filter would match everything.
  const rule = (head: string, filters: string[]) => (filters.length === 0 ? [] : [`(${head} ${filters.join(" ")})`]);
  const ports = (side: string, numbers: number[]) =>
    numbers.map((port) => `(${side} tcp "localhost:${checked(port)}")`);
  // A writable folder that was swapped for a link would lend its grant to the next sandbox's choice of target.
  const anchors = access.writable.filter((path) => !access.writable.some((other) => ancestorsOf(path).includes(other)));
  const ownWritable = access.writable.filter((path) => access.own.some((folder) => isWithin(path, folder)));

  // Of two rules that match, the later wins.
  const rules = [
    BASE,
    ...rule("allow file-read* file-map-executable", under(access.readable)),
    ...rule("deny file-read* file-map-executable", under(access.hidden)),
    ...rule("allow file-read-metadata", [...new Set(access.own.flatMap(ancestorsOf))].map(filter("literal"))),
    ...rule("allow file-read* file-map-executable", under(access.own)),
    ...rule("allow file-write* network-bind network-inbound network-outbound", under(ownWritable)),
    ...rule("deny file-write-unlink", anchors.map(filter("literal"))),
    ...rule("allow network-outbound", ports("remote", [...access.outboundPorts, ...access.servedPorts])),
    ...rule("allow network-bind network-inbound", ports("local", access.servedPorts)),
    ...rule("allow mach-lookup", access.checksCertificates ? ['(global-name "com.apple.trustd.agent")'] : []),
  ];
  return ["-p", rules.join("\n"), ...parameters.flatMap((path, index) => ["-D", `P${index}=${path}`]), "--"];
}

function checked(port: number): number {
  if (Number.isInteger(port) && port > 0 && port < 65_536) return port;
  throw new RangeError(`${port} is not a port.`);
}
