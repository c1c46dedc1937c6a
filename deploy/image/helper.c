/* The first process of a sandbox's container, and what starts each command in it. It is linked statically, so it
 * needs nothing from the image, and it has the agent's own privileges and no more.
 *
 *   helper init    reaps orphans, and passes SIGTERM on
 *   helper run     runs one command, and speaks frames on its input and output: a kind, a length, a body
 *
 * From the server                                    To the server
 *   C  mode, rows, columns, folder, argc,              R  it has started
 *      arguments, variables; NUL after each            F  it has not: a stage and an errno
 *   I  input            E  end of input                1  output           2  errors
 *   S  a signal         W  the window's size           A  so much input has been passed on
 *   K  kill its tree    Q  hang up                     X  its status, then names and texts with NUL after each
 *   A  so much output has been read    H  still there  Z  it has ended, with this status; output may follow
 *                                                      L  late output was cut short
 *
 * Modes: t on a terminal, l logged, d in the background. With no command, only X is sent: after s has asked every
 * process to stop, after k has killed them, or with the container's own variables for i.
 * Running pods outlive an upgrade, so these letters keep their meaning.
 */
#define _GNU_SOURCE
#include <arpa/inet.h>
#include <dirent.h>
#include <errno.h>
#include <fcntl.h>
#include <linux/filter.h>
#include <linux/seccomp.h>
#include <poll.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/ioctl.h>
#include <sys/prctl.h>
#include <sys/resource.h>
#include <sys/signalfd.h>
#include <sys/stat.h>
#include <sys/wait.h>
#include <termios.h>
#include <time.h>
#include <unistd.h>

#include "generated.h" /* FILTER, and the limits that the server shares. */

#define STATE "/.stockade/state/"
#define SILENCE_SECONDS 60 /* Four missed heartbeats: the server is gone. */

static const char *mode;
static pid_t child;
static int input = -1, outputs[2] = {-1, -1};
static char pending[STREAM_WINDOW + STREAM_CHUNK];
static size_t pending_size;
static int input_has_ended, output_is_unwanted;
static long output_room = STREAM_WINDOW;

static int has(char letter) { return strchr(mode, letter) != NULL; }

static void lock_down(void) {
    struct sock_fprog program = {sizeof FILTER / sizeof(struct sock_filter), (struct sock_filter *)FILTER};
    if (prctl(PR_SET_DUMPABLE, 0) || prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0) ||
        prctl(PR_SET_SECCOMP, SECCOMP_MODE_FILTER, &program)) {
        perror("the seccomp filter was refused");
        exit(1);
    }
}

static void stop_all(int seconds) {
    kill(-1, seconds ? SIGTERM : SIGKILL);
    for (int step = 0; step < seconds * 50 && kill(-1, 0) == 0; step++) usleep(20000);
    kill(-1, SIGKILL);
}

/* /.stockade/bin is first on each command's PATH, and leads here. With no Node in the image it leads nowhere. */
static void offer_node_launcher(void) {
    char path[4096], *folders = strdup(getenv("PATH") ? getenv("PATH") : "");
    for (char *folder; folders && (folder = strsep(&folders, ":"));) {
        snprintf(path, sizeof path, "%s/node", folder);
        if (access(path, X_OK) == 0 && symlink("/.stockade/for-node", STATE "launchers") == 0) return;
    }
}

static int init(void) {
    sigset_t term;
    offer_node_launcher();
    sigemptyset(&term);
    sigaddset(&term, SIGTERM);
    sigprocmask(SIG_BLOCK, &term, NULL);
    signal(SIGCHLD, SIG_IGN);
    /* A sender from outside the container has no id in it. */
    for (siginfo_t from; sigwaitinfo(&term, &from) != SIGTERM || from.si_pid != 0;) {}
    stop_all(STOP_SECONDS);
    return 0;
}

/* Frames. */

static int move_all(ssize_t (*move)(), int descriptor, char *data, size_t size) {
    for (ssize_t moved; size; data += moved, size -= moved)
        if ((moved = move(descriptor, data, size)) <= 0) return 0;
    return 1;
}

static void send_frame(char kind, const void *body, size_t size) {
    static char frame[5 + ARGUMENT_BYTES];
    uint32_t length = htonl(size);
    frame[0] = kind;
    memcpy(frame + 1, &length, 4);
    memcpy(frame + 5, body, size);
    move_all(write, 1, frame, 5 + size);
}

static char body[2 * ARGUMENT_BYTES + 1];
static size_t body_size;

static char read_frame(void) {
    char head[5];
    uint32_t length;
    if (!move_all(read, 0, head, 5)) return 'Q';
    memcpy(&length, head + 1, 4);
    body_size = ntohl(length);
    return body_size < sizeof body && move_all(read, 0, body, body_size) ? head[0] : 'Q';
}

static uint32_t number_in_body(void) {
    uint32_t number;
    memcpy(&number, body, 4);
    return ntohl(number);
}

static void send_number(char kind, uint32_t number) {
    number = htonl(number);
    send_frame(kind, &number, 4);
}

static void report_file(FILE *report, const char *folder, const char *name) {
    char path[128], text[1024];
    snprintf(path, sizeof path, "%s%s", folder, name);
    int file = open(path, O_RDONLY | O_NONBLOCK);
    ssize_t size = read(file, text, sizeof text);
    if (size >= 0) fprintf(report, "%s%c%.*s%c", name, 0, (int)size, text, 0);
    close(file);
}

static int finish(int status) {
    static char text[ARGUMENT_BYTES], folder[4096];
    static const char *counters[] = {"memory.current", "memory.events", "cpu.stat", "pids.current",
        "memory/memory.usage_in_bytes", "memory/memory.oom_control", "cpuacct/cpuacct.usage", "pids/pids.current"};
    FILE *report = fmemopen(text, sizeof text, "w");
    fprintf(report, "%c%c%c%c", 0, 0, 0, status);
    for (size_t at = 0; at < sizeof counters / sizeof *counters; at++) report_file(report, "/sys/fs/cgroup/", counters[at]);
    report_file(report, STATE, "main");
    if (has('i') && getcwd(folder, sizeof folder)) fprintf(report, "workdir%c%s%c", 0, folder, 0);
    for (char **each = environ, *mark; has('i') && *each; each++)
        if ((mark = strchr(*each, '='))) fprintf(report, "$%.*s%c%s%c", (int)(mark - *each), *each, 0, mark + 1, 0);
    fflush(report);
    send_frame('X', text, ftell(report));
    return 0;
}

/* Starting the command. */

static void write_file(const char *path, int flags, const char *data, size_t size) {
    int file = open(path, O_WRONLY | O_CREAT | O_NONBLOCK | flags, 0600);
    move_all(write, file, (char *)data, size);
    close(file);
}

static void fail(int descriptor, char stage) {
    char failure[5] = {stage, 0, 0, 0, errno};
    descriptor == 1 ? send_frame('F', failure, 5) : (void)move_all(write, descriptor, failure, 5);
    _exit(1);
}

static void become_command(int streams[3], int failures, const char *folder, char **argv, char **variables) {
    sigset_t none;
    struct rlimit files;
    setsid();
    if (has('t')) ioctl(streams[0], TIOCSCTTY, 0);
    for (int at = 0; at < 3; at++) dup2(streams[at], at);
    for (int number = 1; number < NSIG; number++) signal(number, SIG_DFL);
    sigemptyset(&none);
    sigprocmask(SIG_SETMASK, &none, NULL);
    getrlimit(RLIMIT_NOFILE, &files);
    files.rlim_cur = files.rlim_max = files.rlim_max < OPEN_FILES ? files.rlim_max : OPEN_FILES;
    setrlimit(RLIMIT_NOFILE, &files);
    setrlimit(RLIMIT_CORE, &(struct rlimit){0, 0});
    umask(022);
    if (chdir(folder)) fail(failures, 'w');
    environ = variables;
    execvp(argv[0], argv);
    fail(failures, 'e');
}

static void start(struct winsize size, const char *folder, char **argv, char **variables) {
    int streams[3], ends[2], failures[2];
    char failure[5];
    if (has('t')) {
        if ((outputs[0] = posix_openpt(O_RDWR | O_NOCTTY | O_CLOEXEC)) < 0 || unlockpt(outputs[0])) fail(1, 's');
        streams[0] = streams[1] = streams[2] = open(ptsname(outputs[0]), O_RDWR | O_NOCTTY | O_CLOEXEC);
        input = fcntl(outputs[0], F_DUPFD_CLOEXEC, 0);
        ioctl(input, TIOCSWINSZ, &size);
    } else {
        for (int at = 0; at < 3; at++) {
            if (pipe2(ends, O_CLOEXEC)) fail(1, 's');
            streams[at] = ends[at > 0];
            *(at ? &outputs[at - 1] : &input) = ends[at == 0];
        }
    }
    if (pipe2(failures, O_CLOEXEC) || (child = fork()) < 0) fail(1, 's');
    if (child == 0) become_command(has('d') ? (int[]){streams[0], streams[1], streams[1]} : streams, failures[1], folder, argv, variables);
    close(failures[1]);
    if (read(failures[0], failure, 5) == 5) errno = failure[4], fail(1, failure[0]);
    for (int at = 0; at < 3; at++) close(streams[at]), fcntl(at ? outputs[at - 1] : input, F_SETFL, O_NONBLOCK);
}

/* Attending to it. */

/* The parent of a process or a thread, or 0 if it has gone. */
static pid_t read_stat(pid_t pid, pid_t thread, char *state) {
    char path[64], text[512] = "", *name_end;
    pid_t parent = 0;
    snprintf(path, sizeof path, "/proc/%d/task/%d/stat", pid, thread);
    int file = open(path, O_RDONLY);
    if (read(file, text, sizeof text - 1) > 0 && (name_end = strrchr(text, ')'))) sscanf(name_end, ") %c %d", state, &parent);
    close(file);
    return parent;
}

/* For how many of the command's processes `visit` is true. As a subreaper we stay the ancestor of them all. */
static int count_in_tree(int (*visit)(pid_t)) {
    DIR *all = opendir("/proc");
    int count = 0;
    for (struct dirent *entry; all && (entry = readdir(all));) {
        pid_t self = getpid(), pid = atoi(entry->d_name), ancestor = pid;
        while (ancestor > 1 && (ancestor = read_stat(ancestor, ancestor, &(char){0})) != self) {}
        if (pid && ancestor == self) count += visit(pid);
    }
    if (all) closedir(all);
    return count;
}

static int kill_one(pid_t pid) { return kill(pid, SIGKILL), 1; }

static void kill_tree(void) {
    for (int found = 1; found; usleep(1000)) {
        found = count_in_tree(kill_one);
        while (waitpid(-1, NULL, WNOHANG) > 0) {}
    }
}

/* One of its threads runs, or waits for a processor or a disk. */
static int is_at_work(pid_t pid) {
    char path[32], state = 'S';
    snprintf(path, sizeof path, "/proc/%d/task", pid);
    DIR *threads = opendir(path);
    for (struct dirent *entry; threads && state != 'R' && state != 'D' && (entry = readdir(threads));)
        if (atoi(entry->d_name)) read_stat(pid, atoi(entry->d_name), &state);
    if (threads) closedir(threads);
    return state == 'R' || state == 'D';
}

static void keep_in_log(const char *data, size_t size) {
    struct stat log;
    write_file(STATE "log", O_APPEND, data, size);
    if (stat(STATE "log", &log) == 0 && log.st_size >= LOG_BYTES) rename(STATE "log", STATE "log.1");
}

/* Returns how much it moved. */
static ssize_t pass_output(int at) {
    char data[STREAM_CHUNK];
    ssize_t size = read(outputs[at], data, sizeof data);
    if (size <= 0) {
        if (size == 0 || errno != EAGAIN) close(outputs[at]), outputs[at] = -1;
        return 0;
    }
    if (output_is_unwanted) return size;
    if (has('l')) keep_in_log(data, size);
    if (!has('d')) send_frame('1' + at, data, size), output_room -= size;
    return size;
}

static void pass_input(void) {
    ssize_t size = write(input, pending, pending_size);
    if (size < 0) size = errno == EAGAIN ? 0 : pending_size; /* It has closed its input. */
    memmove(pending, pending + size, pending_size -= size);
    if (size) send_number('A', size);
}

static long milliseconds(void) {
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    return now.tv_sec * 1000 + now.tv_nsec / 1000000;
}

/* A terminal cannot be half closed, and its end-of-file key ends only one read. So the key is typed again whenever
 * nothing is left unread. */
static void offer_end_of_file(void) {
    static long offered;
    struct termios settings;
    if (milliseconds() - offered < END_OF_INPUT_MS) return;
    offered = milliseconds();
    struct pollfd peer = {open(ptsname(input), O_RDONLY | O_NOCTTY | O_NONBLOCK), POLLIN, 0};
    if (poll(&peer, 1, 0) == 0 && tcgetattr(input, &settings) == 0) move_all(write, input, (char *)&settings.c_cc[VEOF], 1);
    close(peer.fd);
}

/* If their output were closed, their next write would kill them. So a copy of us reads it for as long as they hold it:
 * into the log for a command in the background, and otherwise to discard it. */
static void leave_background_processes(void) {
    if ((outputs[0] < 0 && outputs[1] < 0) || fork() != 0) return;
    setsid();
    close(input);
    for (int at = 0; at < 3; at++) close(at); /* The server's connection ends with its last holder. */
    output_is_unwanted = !has('d');
    while (outputs[0] >= 0 || outputs[1] >= 0) {
        struct pollfd waits[] = {{outputs[0], POLLIN, 0}, {outputs[1], POLLIN, 0}};
        poll(waits, 2, -1);
        for (int at = 0; at < 2; at++)
            if (waits[at].revents) pass_output(at);
    }
    _exit(0);
}

static void hang_up(int status) {
    status < 0 ? (void)kill(-child, SIGHUP) : leave_background_processes();
    exit(0);
}

static void obey(int *status) {
    char kind = read_frame();
    uint32_t number = number_in_body();
    if (kind == 'I' && pending_size + body_size <= sizeof pending) memcpy(pending + pending_size, body, body_size), pending_size += body_size;
    if (kind == 'E') input_has_ended = 1;
    if (kind == 'A') output_room += number;
    if (kind == 'W') ioctl(outputs[0], TIOCSWINSZ, &(struct winsize){number >> 16, number & 0xffff, 0, 0});
    /* As a terminal would, these three go to the whole group. */
    if (kind == 'S' && *status < 0)
        kill(number == SIGINT || number == SIGQUIT || number == SIGHUP || number == SIGCONT ? -child : child, number);
    if (kind == 'K') kill_tree(), *status = *status < 0 ? 128 + SIGKILL : *status;
    if (kind == 'Q') hang_up(*status);
}

/* After the command has ended, it reads on until the pipes close, their holders rest, or a bound is met. */
static int attend(int children) {
    int status = -1, ended, has_told = has('d'), idle_looks = 0;
    long late_ms = 0, late_bytes = 0;
    for (time_t heard = time(NULL);;) {
        int is_late = status >= 0 && output_room > 0; /* Time that the server keeps us waiting does not count. */
        int is_typing = has('t') && input_has_ended && !pending_size && status < 0;
        long began = milliseconds(), moved = 0;
        if (is_typing) offer_end_of_file();
        if (!has('t') && input_has_ended && !pending_size) close(input), input = -1;
        if (status >= 0 && outputs[0] < 0 && outputs[1] < 0) return status;
        if (status >= 0 && !has_told) send_number('Z', status), has_told = 1;
        if (late_ms >= 1000 * LATE_OUTPUT_SECONDS || late_bytes >= LATE_OUTPUT_BYTES) {
            if (!has('d')) send_frame('L', "", 0);
            return leave_background_processes(), status;
        }
        struct pollfd waits[] = {
            {has('d') ? -1 : 0, POLLIN, 0},
            {children, POLLIN, 0},
            {pending_size ? input : -1, POLLOUT, 0},
            {output_room > 0 ? outputs[0] : -1, POLLIN, 0},
            {output_room > 0 ? outputs[1] : -1, POLLIN, 0},
        };
        int ready = poll(waits, 5, is_late ? LATE_OUTPUT_LOOK_MS : is_typing ? END_OF_INPUT_MS : 1000 * SILENCE_SECONDS);
        if (waits[0].revents) obey(&status), heard = time(NULL);
        if (!has('d') && time(NULL) - heard >= SILENCE_SECONDS) hang_up(status);
        if (waits[1].revents && read(children, &(struct signalfd_siginfo){0}, sizeof(struct signalfd_siginfo)) > 0)
            for (pid_t pid; (pid = waitpid(-1, &ended, WNOHANG)) > 0;)
                if (pid == child) status = WIFEXITED(ended) ? WEXITSTATUS(ended) : 128 + WTERMSIG(ended);
        if (waits[2].revents) pass_input();
        for (int at = 0; at < 2; at++)
            if (waits[3 + at].revents && output_room > 0) moved += pass_output(at);
        if (!is_late) continue;
        if (!ready && idle_looks >= LATE_OUTPUT_IDLE_LOOKS) return leave_background_processes(), status;
        idle_looks = moved ? 0 : idle_looks + (!ready && !count_in_tree(is_at_work));
        long spent = milliseconds() - began;
        late_ms += spent < LATE_OUTPUT_LOOK_MS ? spent : LATE_OUTPUT_LOOK_MS, late_bytes += moved;
    }
}

static int run(void) {
    sigset_t all;
    sigfillset(&all);
    sigprocmask(SIG_BLOCK, &all, NULL); /* What is meant for the agent's processes is not meant for us. */
    if (read_frame() != 'C') return 1;
    char *text = memcpy(calloc(body_size + 1, 1), body, body_size), **fields = calloc(body_size + 6, sizeof(char *));
    for (size_t at = 0, count = 0; at < body_size; at += strlen(text + at) + 1) fields[count++] = text + at;
    mode = fields[0];
    int argc = atoi(fields[4]);
    if (argc == 0) {
        send_frame('R', "", 0);
        if (has('s') || has('k')) stop_all(has('s') ? STOP_SECONDS : 0);
        return finish(0);
    }
    char **argv = memcpy(calloc(argc + 1, sizeof(char *)), fields + 5, argc * sizeof(char *));
    int detached[2], status;
    if (has('d')) {
        pid_t attendant = pipe2(detached, O_CLOEXEC) ? -1 : fork();
        if (attendant < 0) fail(1, 's');
        if (attendant > 0) return close(detached[1]), read(detached[0], &status, 1) == 1 ? finish(0) : 1;
        setsid();
    }
    prctl(PR_SET_CHILD_SUBREAPER, 1);
    sigemptyset(&all);
    sigaddset(&all, SIGCHLD);
    int children = signalfd(-1, &all, SFD_CLOEXEC | SFD_NONBLOCK);
    start((struct winsize){atoi(fields[1]), atoi(fields[2]), 0, 0}, fields[3], argv, fields + 5 + argc);
    send_frame('R', "", 0);
    if (!has('d')) return finish(attend(children));
    write_file(STATE "main", O_TRUNC, "", 0);
    for (int at = 0; at < 3; at++) dup2(children, at); /* The server's connection ends with its last holder. */
    move_all(write, detached[1], "R", 1);
    input_has_ended = 1;
    char ending[4];
    write_file(STATE "main", O_TRUNC, ending, snprintf(ending, sizeof ending, "%d", attend(children) & 0xff));
    return 0;
}

int main(int argc, char **argv) {
    lock_down();
    return argc == 2 && strcmp(argv[1], "init") == 0 ? init() : run();
}
