/* The first process of a local sandbox. It reaps orphans, and forks the commands that the server asks for.
 *
 * The runtime has given it all that a command gets (user, seccomp filter, limits, namespaces), and commands inherit
 * that. The kernel lets no process of the sandbox kill or stop it, since it is their init, nor trace it, since it is
 * not dumpable. By starving it of processor time or of queued signals, the agent can only end its whole sandbox.
 * It refuses by closing a request's descriptors, and the server then asks the runtime.
 *
 * Descriptor 0 is the socket on which requests arrive. Descriptor 1 is its other end, which a server copies from here.
 * `launch_requests.py` is the other side. There is no C library, so it runs in any image. `make launcher` builds it.
 */

#include <asm/signal.h>
#include <asm/stat.h>
#include <asm/unistd.h>
#include <linux/errno.h>
#include <linux/fcntl.h>
#include <linux/mman.h>
#include <linux/prctl.h>
#include <linux/resource.h>
#include <linux/signalfd.h>
#include <linux/uio.h>
#include <linux/wait.h>

enum { RUN = 'r', TETHER = 't' }; /* A request is one of these bytes, with descriptors. */
enum { HOLD, TALK, ORDER, INPUT, OUTPUT, ERRORS, CGROUP, MOST_PASSED }; /* Those of RUN. The last may be missing. */
enum { REQUESTS = 0, DESCRIPTORS = 1024 };
enum { MSG_CTRUNC = 0x8, MSG_DONTWAIT = 0x40, MSG_NOSIGNAL = 0x4000, MSG_CMSG_CLOEXEC = 0x40000000 };

/* The start of ORDER. Each pointer is an offset in that file, and each list ends with 0. */
struct order {
    char *folder, **places, **argv, **env;
};

/* What a process can change about another of its user, and a child would inherit. */
struct heritage {
    long limits[RLIM_NLIMITS][2], scheduling[7], processors[128], io_priority;
};

struct descriptors {
    unsigned long bits[DESCRIPTORS / 64];
};

__attribute__((used)) static const char source[] = "source " SOURCE_DIGEST;
static struct heritage at_start, now;
static int command_of[DESCRIPTORS]; /* By its HOLD. */
static int held = -1;               /* The HOLD of the command that has ended and is not reaped yet. */
static int tether = -1;

static long kernel(long number, long a, long b, long c, long d, long e, long f) {
    register long r10 __asm__("r10") = d, r8 __asm__("r8") = e, r9 __asm__("r9") = f;
    __asm__ volatile("syscall"
                     : "+a"(number)
                     : "D"(a), "S"(b), "d"(c), "r"(r10), "r"(r8), "r"(r9)
                     : "rcx", "r11", "memory");
    return number;
}

#define SIX(n, a, b, c, d, e, f, ...) kernel(n, (long)(a), (long)(b), (long)(c), (long)(d), (long)(e), (long)(f))
#define CALL(name, ...) SIX(__NR_##name, __VA_ARGS__, 0, 0, 0, 0, 0, 0)

__attribute__((noreturn)) static void leave(int status) {
    for (;;)
        CALL(exit_group, status);
}

static void read_heritage(struct heritage *into) {
    for (int each = 0; each < RLIM_NLIMITS; each++)
        CALL(prlimit64, 0, each, 0, into->limits[each]);
    CALL(sched_getattr, 0, into->scheduling, sizeof into->scheduling);
    CALL(sched_getaffinity, 0, sizeof into->processors, into->processors);
    into->io_priority = CALL(ioprio_get, 1 /* IOPRIO_WHO_PROCESS */, 0);
}

static int is_unchanged(void) {
    read_heritage(&now);
    for (unsigned at = 0; at < sizeof now; at++)
        if (((char *)&now)[at] != ((char *)&at_start)[at])
            return 0;
    return 1;
}

static char **list_at(long base, char **offset) {
    char **list = (char **)(base + (long)offset);
    for (char **each = list; *each; each++)
        *each += base;
    return list;
}

/* In the child. Returns if the command was not started. */
static void become_command(const int *passed, int count) {
    struct stat found;
    sigset_t none = 0;
    char go;
    if (!is_unchanged() || CALL(setsid, 0) < 0 || CALL(fstat, passed[ORDER], &found) < 0)
        return;
    long base = CALL(mmap, 0, found.st_size, PROT_READ | PROT_WRITE, MAP_PRIVATE, passed[ORDER], 0);
    if (base < 0 || (count > CGROUP && CALL(write, passed[CGROUP], "0", 1) != 1))
        return;
    for (int each = 0; each < 3; each++)
        if (CALL(dup3, passed[INPUT + each], each, 0) < 0)
            return;
    /* The kernel tells the server who sends this. It looks at us from outside, and then lets us go on. */
    if (CALL(sendto, passed[TALK], "?", 1, MSG_NOSIGNAL) != 1 || CALL(read, passed[TALK], &go, 1) != 1)
        return;
    const struct order *order = (struct order *)base;
    if (CALL(chdir, order->folder + base) < 0)
        return;
    CALL(rt_sigprocmask, SIG_SETMASK, &none, 0, sizeof none);
    for (char **place = list_at(base, order->places); *place; place++) {
        long error = CALL(newfstatat, AT_FDCWD, *place, &found, 0);
        if (error == 0)
            CALL(execve, *place, list_at(base, order->argv), list_at(base, order->env));
        if (error != -ENOENT && error != -ENOTDIR)
            return;
    }
}

static void serve_request(void) {
    char kind = 0;
    struct iovec data = {&kind, 1};
    struct {
        long size;
        int level, type, passed[MOST_PASSED + 1];
    } rights = {.size = 16};
    struct {
        long name, name_size;
        struct iovec *data;
        long pieces;
        void *control;
        long control_size, flags;
    } message = {0, 0, &data, 1, &rights, sizeof rights, 0};
    if (CALL(recvmsg, REQUESTS, &message, MSG_DONTWAIT | MSG_CMSG_CLOEXEC) < 0)
        return;
    int count = (rights.size - 16) / sizeof(int), kept = 0, *passed = rights.passed;
    if (count > 0 && !(message.flags & MSG_CTRUNC) && passed[0] < DESCRIPTORS) {
        if (kind == TETHER && tether < 0) {
            tether = passed[kept++];
        } else if (kind == RUN && count >= CGROUP) {
            long child = CALL(clone, SIGCHLD);
            if (child == 0) {
                become_command(passed, count);
                CALL(sendto, passed[TALK], "!", 1, MSG_NOSIGNAL);
                leave(127);
            }
            if (child > 0)
                command_of[passed[kept++]] = child;
        }
    }
    while (count > kept)
        CALL(close, passed[--count]);
}

/* A command stays a zombie until the server closes its HOLD. So its id is not reused, and the kernel has its status. */
static void reap(void) {
    while (held < 0) {
        struct {
            int signal, error, code, padding, pid, uid, status, rest[25];
        } ended;
        if (CALL(waitid, P_ALL, 0, &ended, WEXITED | WNOHANG | WNOWAIT | __WALL) < 0 || ended.pid == 0)
            return;
        for (int each = 0; each < DESCRIPTORS; each++)
            if (command_of[each] == ended.pid)
                held = each;
        char status = ended.status + (ended.code == 1 /* CLD_EXITED */ ? 0 : 128);
        if (held >= 0)
            CALL(sendto, held, &status, 1, MSG_DONTWAIT | MSG_NOSIGNAL);
        else
            CALL(wait4, ended.pid, 0, __WALL | WNOHANG);
    }
}

static void release_held(void) {
    CALL(close, held);
    command_of[held] = 0;
    held = -1;
}

/* A spare ends with its server, unless that has sent a byte first. */
static void follow_tether(void) {
    char kept;
    if (CALL(read, tether, &kept, 1) != 1)
        leave(0);
    CALL(close, tether);
    tether = -1;
}

/* A shutdown of the host ends the sandbox. The kernel says that a signal came by `kill` from outside. It says the same
 * of one whose sender it had no room to note (RLIMIT_SIGPENDING). */
static void take_signal(int signals) {
    struct signalfd_siginfo taken;
    if (CALL(read, signals, &taken, sizeof taken) > 0 && taken.ssi_signo != SIGCHLD)
        if (taken.ssi_code == 0 /* SI_USER */ && taken.ssi_pid == 0)
            leave(0);
}

static void add(struct descriptors *set, int descriptor) {
    if (descriptor >= 0)
        set->bits[descriptor / 64] |= 1UL << descriptor % 64;
}

static int has(const struct descriptors *set, int descriptor) {
    return descriptor >= 0 && set->bits[descriptor / 64] >> descriptor % 64 & 1;
}

__attribute__((force_align_arg_pointer, noreturn)) void _start(void) {
    sigset_t taken = 1UL << (SIGCHLD - 1) | 1UL << (SIGTERM - 1) | 1UL << (SIGINT - 1);
    CALL(rt_sigprocmask, SIG_SETMASK, &taken, 0, sizeof taken);
    int signals = CALL(signalfd4, -1, &taken, sizeof taken, SFD_CLOEXEC | SFD_NONBLOCK);
    if (signals < 0 || CALL(prctl, PR_SET_DUMPABLE, 0) < 0)
        leave(1);
    read_heritage(&at_start);
    for (;;) {
        struct descriptors ready = {0};
        add(&ready, REQUESTS), add(&ready, signals), add(&ready, held), add(&ready, tether);
        /* Not poll, which fails once the agent has lowered our limit of open files. */
        if (CALL(pselect6, DESCRIPTORS, &ready) <= 0)
            continue;
        if (has(&ready, signals))
            take_signal(signals);
        if (has(&ready, tether))
            follow_tether();
        if (has(&ready, held))
            release_held();
        reap();
        if (has(&ready, REQUESTS))
            serve_request();
    }
}
