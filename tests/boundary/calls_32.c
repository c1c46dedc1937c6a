/* A 32-bit program. Prints how each call ends, under the names that test_identity.py has for them. */
#define _GNU_SOURCE
#include <errno.h>
#include <fcntl.h>
#include <linux/net.h>
#include <pthread.h>
#include <sched.h>
#include <stdio.h>
#include <string.h>
#include <sys/ioctl.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <sys/wait.h>
#include <unistd.h>

#define TRY(name, call) say(name, (call) < 0)

static void say(const char *name, int failed) { printf("%s=%s\n", name, failed ? strerrorname_np(errno) : "ok"); }
static void *nothing(void *given) { return given; }

int main(void) {
    pthread_t thread;
    struct stat found;
    int file = open("/tmp/made-in-32-bits", O_CREAT | O_RDWR, 0600), terminal = open("/dev/ptmx", O_RDWR), pair[2];
    TRY("become root", setuid(0));
    TRY("join a group", syscall(SYS_setgroups32, 1, (int[]){0}));
    TRY("unshare a user namespace", unshare(CLONE_NEWUSER));
    TRY("clone a user namespace", syscall(SYS_clone, CLONE_NEWUSER | CLONE_FS, 0, 0, 0, 0));
    TRY("clone3", syscall(SYS_clone3, 0, 0));
    TRY("openat2", syscall(SYS_openat2, 0, 0, 0, 0));
    TRY("keyring", syscall(SYS_keyctl, 0, -3, 0));
    TRY("io_uring", syscall(SYS_io_uring_setup, 1, 0));
    TRY("vsock socket", syscall(SYS_socket, AF_VSOCK, SOCK_STREAM, 0));
    TRY("packet socket", syscall(SYS_socket, AF_PACKET, SOCK_RAW, 0));
    TRY("raw socket", syscall(SYS_socket, AF_INET, SOCK_RAW, 1));
    TRY("netfilter socket", syscall(SYS_socket, AF_NETLINK, SOCK_RAW, 12));
    TRY("terminal injection", ioctl(terminal, TIOCSTI, "x"));

    TRY("vsock through socketcall", syscall(SYS_socketcall, SYS_SOCKET, (long[]){AF_VSOCK, SOCK_STREAM, 0}));
    TRY("netfilter through socketcall", syscall(SYS_socketcall, SYS_SOCKET, (long[]){AF_NETLINK, SOCK_RAW, 12}));
    TRY("pair through socketcall", syscall(SYS_socketcall, SYS_SOCKETPAIR, (long[]){AF_TIPC, SOCK_STREAM, 0, (long)pair}));
    TRY("set-id mode", fchmod(file, 04755));
    TRY("set-id file", open("/tmp/set-id-in-32-bits", O_CREAT, 02755));

    TRY("files", fchmod(file, 0755) | ftruncate(file, 9) | lseek(file, 1, SEEK_SET) | fstat(file, &found));
    TRY("threads", -(pthread_create(&thread, NULL, nothing, NULL) || pthread_join(thread, NULL)));
    TRY("processes", vfork() ? wait(NULL) : (_exit(0), 0));
    TRY("sleep", usleep(1));
    TRY("terminal size", ioctl(terminal, TIOCGWINSZ, &(struct winsize){0}));
    TRY("ordinary sockets", syscall(SYS_socket, AF_UNIX, SOCK_STREAM, 0) | syscall(SYS_socket, AF_INET, SOCK_STREAM, 0));
}
