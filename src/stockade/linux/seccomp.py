"""The seccomp profile of a sandbox: the system calls that an agent may make. Others fail with ENOSYS, so programs fall
back.
"""

import errno
import functools
import os
import socket
import stat
import termios
from collections.abc import Iterable, Iterator, Sequence

Rule = dict[str, object]
Condition = dict[str, object]

# Left out on purpose: mounting, modules, bpf, perf, userfaultfd, the keyring, io_uring and setns. Also
# clone3 and openat2, whose flags lie in memory that a filter cannot read.
_FILES = """
    access chdir chown close close_range copy_file_range dup dup2 dup3 faccessat faccessat2 fadvise64 fallocate
    fchdir fchown fchownat fcntl fdatasync fgetxattr flistxattr flock fremovexattr fsetxattr fstat fstatfs fsync
    ftruncate futimesat getcwd getdents getdents64 getxattr inotify_add_watch inotify_init inotify_init1
    inotify_rm_watch lchown lgetxattr link linkat listxattr llistxattr lremovexattr lseek lsetxattr lstat mkdir
    mkdirat newfstatat pipe pipe2 pread64 preadv preadv2 pwrite64 pwritev pwritev2 read readahead readlink
    readlinkat readv removexattr rename renameat renameat2 rmdir sendfile setxattr splice stat statfs statx
    symlink symlinkat sync sync_file_range syncfs tee truncate umask unlink unlinkat utime utimensat utimes
    write writev io_cancel io_destroy io_getevents io_pgetevents io_setup io_submit
"""
_MEMORY = """
    brk get_mempolicy madvise mbind membarrier memfd_create mincore mlock mlock2 mlockall mmap mprotect mremap
    msync munlock munlockall munmap pkey_alloc pkey_free pkey_mprotect set_mempolicy map_shadow_stack mseal
"""
_PROCESSES = """
    arch_prctl capget capset execve execveat exit exit_group fork get_robust_list getcpu getegid geteuid getgid
    getgroups getpgid getpgrp getpid getppid getpriority getrandom getresgid getresuid getrlimit getrusage getsid
    gettid getuid ioprio_get ioprio_set landlock_add_rule landlock_create_ruleset landlock_restrict_self
    personality pidfd_open prctl prlimit64 process_vm_readv process_vm_writev ptrace rseq sched_get_priority_max
    sched_get_priority_min sched_getaffinity sched_getattr sched_getparam sched_getscheduler sched_rr_get_interval
    sched_setaffinity sched_setattr sched_setparam sched_setscheduler sched_yield seccomp set_robust_list
    set_tid_address setfsgid setfsuid setgid setgroups setpgid setpriority setregid setresgid setresuid setreuid
    setrlimit setsid setuid sysinfo times uname vfork wait4 waitid
"""
_SIGNALS_AND_TIME = """
    alarm clock_getres clock_gettime clock_nanosleep getitimer gettimeofday kill nanosleep pause pidfd_send_signal
    restart_syscall rt_sigaction rt_sigpending rt_sigprocmask rt_sigqueueinfo rt_sigreturn rt_sigsuspend
    rt_sigtimedwait rt_tgsigqueueinfo setitimer sigaltstack signalfd signalfd4 tgkill time timer_create
    timer_delete timer_getoverrun timer_gettime timer_settime timerfd_create timerfd_gettime timerfd_settime tkill
"""
_COMMUNICATION = """
    accept accept4 bind connect getpeername getsockname getsockopt listen recvfrom recvmmsg recvmsg sendmmsg
    sendmsg sendto setsockopt shutdown epoll_create epoll_create1 epoll_ctl epoll_pwait epoll_pwait2 epoll_wait
    eventfd eventfd2 futex futex_waitv poll ppoll pselect6 select mq_getsetattr mq_notify mq_open mq_timedreceive
    mq_timedsend mq_unlink msgctl msgget msgrcv msgsnd semctl semget semop semtimedop shmat shmctl shmdt shmget
"""
# The same calls, under the names that they have for 32-bit programs. None of them is one whose arguments we judge.
_OF_32_BITS = """
    _llseek chown32 fadvise64_64 fchown32 fcntl64 fstat64 fstatat64 fstatfs64 ftruncate64 lchown32 lstat64 mmap2
    sendfile64 stat64 statfs64 truncate64 utimensat_time64 getegid32 geteuid32 getgid32 getgroups32 getresgid32
    getresuid32 getuid32 setfsgid32 setfsuid32 setgid32 setgroups32 setregid32 setresgid32 setresuid32 setreuid32
    setuid32 ugetrlimit waitpid sigaction sigprocmask sigreturn _newselect clock_getres_time64 clock_gettime64
    clock_nanosleep_time64 futex_time64 mq_timedreceive_time64 mq_timedsend_time64 ppoll_time64 pselect6_time64
    recvmmsg_time64 rt_sigtimedwait_time64 sched_rr_get_interval_time64 semtimedop_time64 timer_gettime64
    timer_settime64 timerfd_gettime64 timerfd_settime64
"""
# For each kind of machine, libseccomp's name for its 32-bit programs, and the calls that only those have.
_SECOND_ARCHITECTURE = {
    "x86_64": ("SCMP_ARCH_X86", "get_thread_area set_thread_area"),
    "aarch64": ("SCMP_ARCH_ARM", "arm_fadvise64_64 arm_sync_file_range cacheflush recv send set_tls"),
}

_INT = 0xFFFFFFFF  # The kernel ignores the upper half of an int argument, so a filter has to as well.
_NEW_NAMESPACE = (0x20000, 0x2000000, 0x4000000, 0x8000000, 0x10000000, 0x20000000, 0x40000000)
_SET_ID = (stat.S_ISUID, stat.S_ISGID)
_CREATING = (os.O_CREAT, os.O_TMPFILE & ~os.O_DIRECTORY)
_FAMILIES = (socket.AF_UNIX, socket.AF_INET, socket.AF_INET6)
_NETLINK_PROTOCOLS = (socket.NETLINK_ROUTE, 4)  # For getaddrinfo and `ip`; socket diagnostics, for `ss`.
_TERMINAL_INJECTION = (termios.TIOCSTI, termios.TIOCLINUX)

# Which argument is the mode; for the calls that open, the flags come just before it.
_MODE_AT = {"chmod": 1, "fchmod": 1, "fchmodat": 2, "fchmodat2": 2, "creat": 1, "mknod": 1, "mknodat": 2}
_OPEN_MODE_AT = {"open": 2, "openat": 3}
_CHANGING_IDS = """
    chown fchown fchownat lchown setgroups setuid setgid setreuid setregid setresuid setresgid
""".split()


@functools.cache
def profile() -> dict[str, object]:
    """Shared, so not to be changed."""
    return _profile(set_id_modes(), pretended=())


def build_profile(has_one_id: bool) -> dict[str, object]:
    """The same, but that set-id bits can be set, without which dpkg fails. They have no effect in a build, which
    writes to no host folder, and its image does not keep them.

    Where there is only one id, calls that would change to another do nothing, and report success."""
    return _profile(map(_allow, (*_MODE_AT, *_OPEN_MODE_AT)), _CHANGING_IDS if has_one_id else ())


def _profile(modes: Iterable[Rule], pretended: Sequence[str]) -> dict[str, object]:
    """libseccomp applies each rule to the machine's own architecture, and to those that are listed."""
    plain = (_FILES + _MEMORY + _PROCESSES + _SIGNALS_AND_TIME + _COMMUNICATION).split()
    architectures = []
    if second := _SECOND_ARCHITECTURE.get(os.uname().machine):
        architectures.append(second[0])
        plain += (_OF_32_BITS + second[1]).split()
    rules = [
        # x86's older way to every socket call has the family in memory, which a filter cannot read. libseccomp would
        # turn each rule on `socket` into one that lets any family through it, unless this rule is there first.
        _refuse("socketcall", errno.EPERM),
        # crun before 0.19 makes the default EPERM, which a C library does not take for "use the older call".
        *(_refuse(name, errno.ENOSYS) for name in ("clone3", "openat2")),
        *_namespaces(),
        *modes,
        *_sockets(),
        *_terminals(),
        *(_refuse(name, 0) for name in pretended),
        {"names": [name for name in plain if name not in pretended], "action": "SCMP_ACT_ALLOW"},
    ]
    return {
        "defaultAction": "SCMP_ACT_ERRNO",
        "defaultErrnoRet": errno.ENOSYS,
        "architectures": architectures,
        "syscalls": rules,
    }


def _namespaces() -> Iterator[Rule]:
    for name in ("clone", "unshare"):
        yield from _unless_any_bit(name, 0, _NEW_NAMESPACE)


def set_id_modes() -> Iterator[Rule]:
    """`nosuid` holds only inside. On the host, a set-id file in a workspace would be real."""
    for name, at in _MODE_AT.items():
        yield from _unless_any_bit(name, at, _SET_ID)
    for name, at in _OPEN_MODE_AT.items():
        yield _allow(name, _masked(at - 1, sum(_CREATING), 0))  # The mode is then unused, and may be anything.
        for flag in _CREATING:
            yield from _unless_any_bit(name, at, _SET_ID, _masked(at - 1, flag, flag))


def _sockets() -> Iterator[Rule]:
    """Other families, vsock among them, are not bound by a network namespace, or are seldom reviewed."""
    yield _allow("socketpair", _masked(0, _INT, socket.AF_UNIX))
    for family in _FAMILIES:
        yield _allow("socket", _masked(0, _INT, family))
    for protocol in _NETLINK_PROTOCOLS:
        yield _allow("socket", _masked(0, _INT, socket.AF_NETLINK), _masked(2, _INT, protocol))
    netlink = _masked(0, _INT, socket.AF_NETLINK)
    yield _refuse("socket", errno.EPROTONOSUPPORT, netlink, _masked(2, _INT, 9))  # libaudit expects this errno.
    yield _refuse("socket", errno.EPERM, _masked(0, _INT, socket.AF_VSOCK))


def _terminals() -> Iterator[Rule]:
    for mask, value in all_but(_TERMINAL_INJECTION):
        yield _allow("ioctl", _masked(1, mask, value))
    for request in _TERMINAL_INJECTION:
        yield _refuse("ioctl", errno.EPERM, _masked(1, _INT, request))


def all_but(values: Iterable[int]) -> list[tuple[int, int]]:
    """(mask, value) pairs that match every 32-bit number but `values`. A filter has no masked "not equal"."""
    prefixes = {(_INT << bit & _INT, value >> bit << bit) for value in values for bit in range(32)}
    return sorted({(mask, value ^ (mask & -mask)) for mask, value in prefixes} - prefixes)


def _unless_any_bit(name: str, at: int, bits: tuple[int, ...], *given: Condition) -> Iterator[Rule]:
    yield _allow(name, *given, _masked(at, sum(bits), 0))
    for bit in bits:
        yield _refuse(name, errno.EPERM, *given, _masked(at, bit, bit))


def _masked(at: int, mask: int, value: int) -> Condition:
    return {"index": at, "op": "SCMP_CMP_MASKED_EQ", "value": mask, "valueTwo": int(value)}


def _allow(name: str, *conditions: Condition) -> Rule:
    return {"names": [name], "action": "SCMP_ACT_ALLOW", "args": list(conditions)}


def _refuse(name: str, code: int, *conditions: Condition) -> Rule:
    return {"names": [name], "action": "SCMP_ACT_ERRNO", "errnoRet": code, "args": list(conditions)}
