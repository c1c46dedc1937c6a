/* Packs a pod's folders for a snapshot, and unpacks them in a new pod. The helper starts it like any command, so it has
 * the agent's privileges and no more (invariant 8). To the server an archive is only bytes.
 *
 *   archive pack   FOLDER... -- LEFT_OUT...    to its output, with the sandbox's other processes stopped
 *   archive unpack FOLDER... -- LEFT_OUT...    from its input, into folders that are empty but for mount points
 *
 * An image need not have tar, and busybox's keeps no holes, attributes or fractions of a second, and cannot read a file
 * that its owner has closed to itself. Stored snapshots outlive an upgrade, so a head and its kinds keep their meaning:
 *
 *   D  a folder: attributes, entries, E     F  a file: attributes, blocks, E     H  one more name of a file
 *   L  a symbolic link, and its text        A  an attribute, and its value       B  a block, and its bytes
 *
 * An archive is a D for each folder, named by its whole path, and then E.
 */
#define _GNU_SOURCE
#include <dirent.h>
#include <errno.h>
#include <fcntl.h>
#include <limits.h>
#include <linux/filter.h>
#include <search.h>
#include <signal.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <sys/wait.h>
#include <sys/xattr.h>
#include <unistd.h>

#include "generated.h" /* The limits that the server shares. */

enum { FAILED = 1, TOO_DEEP = 3, TOO_MANY, NOT_PAUSED }; /* Exit statuses, for drivers/kubernetes/archives.py. */

#define PERMISSIONS 01777
#define READING (O_RDONLY | O_NOFOLLOW | O_NONBLOCK)
#define STEP_MS 10
#define VFORK_MS 500 /* Then a process that waits in the kernel counts as stopped: it may wait for a stopped child. */

struct head {
    uint32_t kind, mode, name_size, body_size;
    int64_t number; /* F and H: which of the files with several names it is, from 1. B: its offset. */
    int64_t size, seconds, nanoseconds;
};

static char **folders, **left_out;
static char body[XATTR_SIZE_MAX + 1];
static char path[PATH_MAX + (SNAPSHOT_DEPTH + 2) * (NAME_MAX + 1)]; /* Of the entry at hand. */
static int failure;

/* Only the first counts. Packing unwinds after it, so that each mode which it changed is put back. */
static void fail(int status) {
    if (!failure) fprintf(stderr, "%.80s: %s\n", path, strerror(errno)), failure = status;
}

static int is_among(char **list) {
    while (*list && strcmp(*list, path)) list++;
    return *list != NULL;
}

/* Returns where to cut `path` afterwards. */
static char *descend(const char *name) {
    char *end = strchr(path, 0);
    sprintf(end, "%s%s", *path ? "/" : "", name);
    return end;
}

/* The agent can move a folder that has a volume in it, so the path alone does not tell. */
static int is_foreign(int folder, const char *name) {
    struct statx found;
    if (is_among(left_out)) return 1;
    return statx(folder, name, AT_SYMLINK_NOFOLLOW, 0, &found) == 0 && (found.stx_attributes & STATX_ATTR_MOUNT_ROOT);
}

/* Packing. */

static void put(struct head head, const char *name, size_t body_size) {
    head.name_size = strlen(name), head.body_size = body_size;
    fwrite(&head, sizeof head, 1, stdout), fputs(name, stdout), fwrite(body, 1, body_size, stdout);
    if (ferror(stdout)) fail(FAILED);
}

static void pack_attributes(int file) {
    static char names[XATTR_LIST_MAX];
    ssize_t total = flistxattr(file, names, sizeof names), size;
    for (char *name = names; total > 0 && name < names + total; name += strlen(name) + 1) {
        if (strncmp(name, "user.", 5) || !strncmp(name, "user.overlay.", 13)) continue;
        (size = fgetxattr(file, name, body, XATTR_SIZE_MAX)) < 0 ? fail(FAILED) : put((struct head){.kind = 'A'}, name, size);
    }
}

static void pack_blocks(int file, off_t size) {
    for (off_t at = 0, end = 0; at < size && !failure;) {
        if (at == end) {
            if ((at = lseek(file, at, SEEK_DATA)) < 0) return errno == ENXIO ? (void)0 : fail(FAILED);
            end = lseek(file, at, SEEK_HOLE);
        }
        ssize_t got = end <= at ? -1 : pread(file, body, end - at < XATTR_SIZE_MAX ? end - at : XATTR_SIZE_MAX, at);
        if (got <= 0) return fail(FAILED);
        put((struct head){.kind = 'B', .number = at}, "", got);
        at += got;
    }
}

struct linked { ino_t inode; int64_t number; };
static void *linked_files; /* Of the folder at hand. */

static int by_inode(const void *one, const void *other) { return memcmp(one, other, sizeof(ino_t)); }

static void number_linked_file(struct head *head, ino_t inode) {
    static int64_t count;
    struct linked *new = malloc(sizeof *new), **found;
    if (!new || !(*new = (struct linked){inode, ++count}, found = tsearch(new, &linked_files, by_inode))) return fail(FAILED);
    head->number = (*found)->number;
    if (*found != new) head->kind = 'H', free(new);
}

static void pack_entry(int folder, const char *name, int depth);

static void pack_entries(int folder, int depth) {
    static long count;
    DIR *all = fdopendir(dup(folder));
    if (!all) return fail(FAILED);
    if (depth > SNAPSHOT_DEPTH) fail(TOO_DEEP);
    for (struct dirent *entry; !failure && (errno = 0, entry = readdir(all));) {
        if (!strcmp(entry->d_name, ".") || !strcmp(entry->d_name, "..")) continue;
        char *end = descend(entry->d_name);
        if (++count > SNAPSHOT_ENTRIES) fail(TOO_MANY);
        if (!is_foreign(folder, entry->d_name)) pack_entry(folder, entry->d_name, depth + 1);
        *end = 0;
    }
    if (errno) fail(FAILED);
    closedir(all);
}

static void pack_entry(int folder, const char *name, int depth) {
    struct stat found;
    if (fstatat(folder, name, &found, AT_SYMLINK_NOFOLLOW) || (!depth && !S_ISDIR(found.st_mode))) return fail(FAILED);
    int is_folder = S_ISDIR(found.st_mode);
    struct head head = {.kind = is_folder ? 'D' : 'F', .mode = found.st_mode & PERMISSIONS, .size = found.st_size,
        .seconds = found.st_mtim.tv_sec, .nanoseconds = found.st_mtim.tv_nsec};
    if (S_ISLNK(found.st_mode)) {
        ssize_t size = readlinkat(folder, name, body, PATH_MAX);
        head.kind = 'L';
        return size < 0 ? fail(FAILED) : put(head, name, size);
    }
    if (!is_folder && !S_ISREG(found.st_mode)) return;
    if (!is_folder && found.st_nlink > 1) number_linked_file(&head, found.st_ino);
    put(head, name, 0);
    if (head.kind == 'H') return;
    mode_t needed = is_folder ? 0500 : 0400;
    int was_closed = (head.mode & needed) != needed && fchmodat(folder, name, head.mode | needed, 0) == 0;
    int opened = openat(folder, name, READING);
    if (opened < 0) fail(FAILED);
    if (!failure) pack_attributes(opened);
    if (!failure) is_folder ? pack_entries(opened, depth) : pack_blocks(opened, found.st_size);
    close(opened);
    if (was_closed) fchmodat(folder, name, head.mode, 0);
    put((struct head){.kind = 'E'}, "", 0);
}

static int pack(void) {
    for (char **each = folders; *each && !failure; each++) {
        pack_entry(AT_FDCWD, strcpy(path, *each), 0);
        tdestroy(linked_files, free), linked_files = NULL;
    }
    put((struct head){.kind = 'E'}, "", 0);
    if (fflush(stdout)) fail(FAILED);
    return failure;
}

/* The pause. A pod cannot write to its own cgroup, so it has no freezer. */

static pid_t *stopped;
static size_t stopped_count;

/* Whether each of its threads is in one of the states. A helper counts as still: it has no parent in the container,
 * writes to no folder of the agent's, and has to pass on our output. */
static int is_in(pid_t pid, const char *states) {
    char place[64], text[512], state, *name_end;
    int is_so = 1, parent;
    snprintf(place, sizeof place, "/proc/%d/task", pid);
    DIR *threads = opendir(place);
    for (struct dirent *entry; threads && is_so && (entry = readdir(threads));) {
        snprintf(place, sizeof place, "/proc/%d/task/%d/stat", pid, atoi(entry->d_name));
        int file = open(place, O_RDONLY);
        ssize_t size = read(file, text, sizeof text - 1);
        text[size > 0 ? size : 0] = 0;
        if ((name_end = strrchr(text, ')')) && sscanf(name_end, ") %c %d", &state, &parent) == 2)
            is_so = parent == 0 || strchr(states, state);
        close(file);
    }
    if (threads) closedir(threads);
    return is_so;
}

/* One round. Returns how many processes there are, or 0 if one was not still. What the agent has stopped stays so. */
static long stop_others(const char *still) {
    DIR *all = opendir("/proc");
    long count = 1, were_still = all != NULL;
    for (struct dirent *entry; all && (entry = readdir(all)); count++) {
        pid_t pid = atoi(entry->d_name);
        if (!pid || pid == getpid() || is_in(pid, "TZX")) continue;
        size_t at = 0;
        while (at < stopped_count && stopped[at] != pid) at++;
        were_still &= at < stopped_count && is_in(pid, still);
        if (at == stopped_count) {
            pid_t *grown = realloc(stopped, (stopped_count + 1) * sizeof pid);
            if (!grown) continue;
            (stopped = grown)[stopped_count++] = pid;
        }
        kill(pid, SIGSTOP);
    }
    if (all) closedir(all);
    return were_still ? count : 0;
}

/* Two rounds have to agree, since a process can start another and end while we read the list. */
static int pause_others(void) {
    for (long waited = 0, before = 0; waited < 1000 * PAUSE_SECONDS; waited += STEP_MS) {
        long count = stop_others(waited > VFORK_MS ? "TtZXD" : "TtZX");
        if (count && count == before) return 1;
        if (!(before = count)) usleep(1000 * STEP_MS);
    }
    return 0;
}

/* In a process of its own, so that the others go on however that ends. If the server is lost, its write fails. */
static int pack_in_a_pause(void) {
    int status = NOT_PAUSED, ended;
    if (pause_others()) {
        pid_t packer = fork();
        if (packer == 0) exit(pack());
        status = packer > 0 && waitpid(packer, &ended, 0) == packer && WIFEXITED(ended) ? WEXITSTATUS(ended) : FAILED;
    }
    while (stopped_count) kill(stopped[--stopped_count], SIGCONT); /* Children first: no shell finds its job stopped. */
    return status;
}

/* Unpacking. Each entry is made anew, by one name in an open folder, so none can lead elsewhere. */

static int spares = -1; /* A folder that holds, by its number, each file with several names until all have been made. */

static void check(int is_well) {
    if (!is_well) fail(FAILED), exit(FAILED);
}

static void check_form(int is_well) { errno = EBADMSG, check(is_well); }

static struct head get(char name[PATH_MAX]) {
    struct head head;
    check_form(fread(&head, sizeof head, 1, stdin) == 1 && head.name_size < PATH_MAX && head.body_size < sizeof body);
    check_form(fread(name, 1, head.name_size, stdin) == head.name_size);
    check_form(fread(body, 1, head.body_size, stdin) == head.body_size);
    name[head.name_size] = body[head.body_size] = 0;
    return head;
}

static void unpack_entry(int folder, struct head head, const char *name, int depth);

/* With no `target`, all is read and passed over. */
static void unpack_contents(int target, struct head of, int depth) {
    char name[PATH_MAX];
    for (struct head head; (head = get(name)).kind != 'E';) {
        if (head.kind == 'A') {
            check_form(!strncmp(name, "user.", 5));
            check(target < 0 || !fsetxattr(target, name, body, head.body_size, 0) || errno == EOPNOTSUPP);
        } else if (head.kind == 'B') {
            errno = ENOSPC; /* For a short write. */
            check(target < 0 || pwrite(target, body, head.body_size, head.number) == head.body_size);
        } else {
            check_form(of.kind == 'D' && depth <= SNAPSHOT_DEPTH && head.name_size <= NAME_MAX);
            check_form(*name && !strchr(name, '/') && strcmp(name, ".") && strcmp(name, ".."));
            char *end = descend(name);
            unpack_entry(target < 0 || is_foreign(target, name) ? -1 : target, head, name, depth + 1);
            *end = 0;
        }
    }
}

static void finish(int target, struct head head) {
    struct timespec time = {head.seconds, head.nanoseconds};
    if (target < 0) return;
    check(head.kind == 'D' || !ftruncate(target, head.size));
    check(!fchmod(target, head.mode & PERMISSIONS) && !futimens(target, (struct timespec[]){time, time}));
    close(target);
}

/* What is there already leads to a mount point, which takes the place of the archive's entry. */
static void check_made(int result) { check(result >= 0 || errno == EEXIST); }

static void unpack_entry(int folder, struct head head, const char *name, int depth) {
    struct timespec time = {head.seconds, head.nanoseconds};
    char number[24];
    int target = -1;
    snprintf(number, sizeof number, "%lld", (long long)head.number);
    check_form(head.kind == 'D' || head.kind == 'F' || head.kind == 'H' || head.kind == 'L');
    if (head.kind == 'L' && folder >= 0) {
        check_made(symlinkat(body, folder, name));
        check(!utimensat(folder, name, (struct timespec[]){time, time}, AT_SYMLINK_NOFOLLOW));
    } else if (head.kind == 'D' && folder >= 0) {
        check_made(mkdirat(folder, name, 0700));
        check((target = openat(folder, name, READING | O_DIRECTORY)) >= 0);
    } else if (head.kind == 'F' && (head.number ? spares : folder) >= 0) {
        target = openat(head.number ? spares : folder, head.number ? number : name, O_WRONLY | O_CREAT | O_EXCL, 0600);
        check_made(target);
    }
    if (head.kind == 'D' || head.kind == 'F') unpack_contents(target, head, depth), finish(target, head);
    if (head.number && folder >= 0) check_made(linkat(spares, number, folder, name, 0));
}

static void unpack_folder(struct head head) {
    char place[PATH_MAX + 32];
    if (!is_among(folders)) return unpack_contents(-1, head, 0);
    int top = open(path, READING | O_DIRECTORY);
    snprintf(place, sizeof place, "%.*s/.stockade-XXXXXX", PATH_MAX, path);
    check(top >= 0 && mkdtemp(place) && (spares = open(place, READING | O_DIRECTORY)) >= 0);
    unpack_contents(top, head, 0);
    DIR *all = fdopendir(spares);
    for (struct dirent *entry; all && (entry = readdir(all));) unlinkat(spares, entry->d_name, 0);
    check(all && !closedir(all) && !rmdir(place));
    spares = -1;
    finish(top, head);
}

static int unpack(void) {
    for (struct head head; (head = get(path)).kind != 'E';) check_form(head.kind == 'D'), unpack_folder(head);
    return 0;
}

int main(int argc, char **argv) {
    static char input[STREAM_CHUNK], output[STREAM_CHUNK];
    sigset_t all;
    sigfillset(&all);
    sigprocmask(SIG_BLOCK, &all, NULL); /* No hang-up may end us while the others are stopped. */
    setvbuf(stdin, input, _IOFBF, sizeof input), setvbuf(stdout, output, _IOFBF, sizeof output);
    if (argc < 3) return FAILED;
    for (left_out = folders = argv + 2; *left_out && strcmp(*left_out, "--");) left_out++;
    if (*left_out) *left_out++ = NULL;
    return strcmp(argv[1], "pack") == 0 ? pack_in_a_pause() : unpack();
}
