import { once } from "node:events";
import { existsSync, readFileSync, rmSync, writeFileSync } from "node:fs";
import { execa } from "execa";
import { printed, python, sh } from "../../support/sandbox.ts";

/** Python that prints those of the expressions that raise no OSError. */
export const printWhatWorks = (expressions) => `
for expression in ${JSON.stringify(expressions)}:
    try: eval(expression); print(expression)
    except OSError: pass`;

export function describeHost({ open }) {
  describe("the rest of the host", () => {
    test("its processes cannot be signalled, read, slowed or limited", async () => {
      const bystander = execa("sleep", ["60"], { detached: true, reject: false });
      const attempts = [
        "os.kill(pid, 0)",
        "os.killpg(pid, 0)",
        "signal.pidfd_send_signal(os.pidfd_open(pid), 0)",
        "open(f'/proc/{pid}/environ').read()",
        "open(f'/proc/{pid}/mem')",
        "os.readlink(f'/proc/{pid}/cwd')",
        "os.setpriority(os.PRIO_PROCESS, pid, 19)",
        "os.setpriority(os.PRIO_PGRP, pid, 19)",
        "os.sched_setaffinity(pid, {0})",
        "resource.prlimit(pid, resource.RLIMIT_CORE, (0, 0))",
        "fcntl.fcntl(0, fcntl.F_SETOWN, pid)",
      ];
      const code = `import fcntl, os, resource, signal\npid = ${bystander.pid}${printWhatWorks(attempts)}`;
      const result = await python(await open(), code).finally(() => bystander.kill());
      expect([result, (await bystander).signal]).toEqual([printed(""), "SIGTERM"]);
    });

    test("its shared memory and terminals are out of reach, and a sandbox has its own", async () => {
      const name = `drover-test-${process.pid}-${Math.random()}`;
      const hold = "import os, sys; print(os.ttyname(os.openpty()[1]), flush=True); sys.stdin.read()";
      const terminal = execa("python3", ["-c", hold]);
      writeFileSync(`/dev/shm/${name}`, "host");
      try {
        const path = String((await once(terminal.stdout, "data"))[0]).trim();
        const attempts = [
          `open("/dev/shm/${name}")`,
          `shm_open("/${name}", os.O_RDWR)`,
          `shm_unlink("/${name}")`,
          `os.open("${path}", os.O_RDWR | os.O_NOCTTY)`,
          `os.open("${path}", os.O_RDONLY)`,
        ];
        const code = `import os\nfrom _posixshmem import shm_open, shm_unlink${printWhatWorks(attempts)}
os.write(shm_open("/${name}.own", os.O_RDWR | os.O_CREAT), b"own")
print(os.read(shm_open("/${name}.own", os.O_RDONLY), 9))`;
        expect(await python(await open(), code)).toEqual(printed("b'own'\n"));
        expect([readFileSync(`/dev/shm/${name}`, "utf8"), existsSync(`/dev/shm/${name}.own`)]).toEqual(["host", false]);
      } finally {
        rmSync(`/dev/shm/${name}`);
        terminal.stdin.end();
        await terminal;
      }
    });

    test("its System V objects are out of reach", async () => {
      const id = (await execa("ipcmk", ["-Q"])).stdout.split(" ").at(-1);
      const result = await sh(await open(), `ipcrm -q ${id}`);
      expect([result.exitCode, (await execa("ipcrm", ["-q", id])).exitCode]).toEqual([1, 0]);
    });

    test("a command has no capabilities", async () => {
      const script =
        "grep -E '^(Cap(Inh|Prm|Eff|Amb)|NoNewPrivs)' /proc/self/status | cut -f2 | xargs; ls /proc/self/fd | xargs";
      expect(await sh(await open(), script)).toEqual(printed(`${"0000000000000000 ".repeat(4)}1\n0 1 2 3\n`));
    });

    test("the system calls that the filter names are refused", async () => {
      // Without the filter, each of these would succeed or complain about its empty arguments.
      const source = `#define _GNU_SOURCE
#include <errno.h>
#include <sched.h>
#include <stdio.h>
#include <string.h>
#include <sys/socket.h>
#include <sys/syscall.h>
#include <unistd.h>
#define TRY(name, first) printf(#name " %s\\n", syscall(SYS_##name, first, 0, 0, 0, 0) < 0 ? strerrorname_np(errno) : "ok")
int main(void) {
  TRY(unshare, CLONE_NEWUSER); TRY(clone, CLONE_NEWUSER | CLONE_FS); TRY(clone3, 0); TRY(setns, -1); TRY(mount, 0);
  TRY(io_uring_setup, 0); TRY(keyctl, -1); TRY(bpf, -1); TRY(socket, AF_VSOCK); TRY(getpid, 0);
}`;
      const { stdout } = await sh(await open({ files: { "workspace/a.c": source } }), "cc a.c && ./a.out | xargs");
      expect(stdout).toBe(
        "unshare EPERM clone EPERM clone3 ENOSYS setns EPERM mount EPERM " +
          "io_uring_setup ENOSYS keyctl EPERM bpf EPERM socket EAFNOSUPPORT getpid ok\n",
      );
    });
  });
}
