/* The rules are those of execve(2) and capabilities(7). They say what the program should have got, and its status says
 * what it did get. */
#include "tracer/patch/privileges.h"

#include <endian.h>
#include <linux/capability.h>
#include <linux/securebits.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/prctl.h>
#include <sys/statvfs.h>
#include <sys/xattr.h>
#include <unistd.h>

#include "tracer/target/proc.h"

enum { REAL_ID, EFFECTIVE_ID };
enum { DECIMAL = 10, HEXADECIMAL = 16, BITS_IN_HALF = 32, NOT_MAPPED = -1 };

struct capabilities {
    bool is_present;
    u64 permitted;
    u64 inheritable;
};

/* What a program's file asks for. */
struct grants {
    bool sets_user;
    bool sets_group;
    uid_t user;
    gid_t group;
    struct capabilities capabilities;
};

static u64 capability_set(int tid, const char *name) {
    return status_field(tid, name, 0, HEXADECIMAL);
}

/* The id that the task's user namespace has for one of ours. `map` is "uid_map" or "gid_map". */
static long id_inside(int tid, const char *map, u32 id) {
    char *theirs = proc_read(tid, map, NULL);
    char *ours = proc_read(getpid(), map, NULL);
    long found = id; /* in a kernel without user namespaces */
    if (theirs != NULL && ours != NULL) {
        found = NOT_MAPPED;
        /* The map of our own namespace leads to its parent's ids, and that of any other leads to ours. */
        bool is_our_namespace = strcmp(theirs, ours) == 0;
        for (char *next = theirs; *next != '\0' && strcmp(next, "\n") != 0;) {
            long inside = strtol(next, &next, DECIMAL);
            long first = strtol(next, &next, DECIMAL);
            long count = strtol(next, &next, DECIMAL);
            if (is_our_namespace) {
                first = inside;
            }
            if (id >= first && id - first < count) {
                found = inside + (id - first);
            }
        }
    }
    free(theirs);
    free(ours);
    return found;
}

static bool is_root_of(int tid, u32 user) {
    return id_inside(tid, "uid_map", user) == 0;
}

static u64 join_halves(u32 lower, u32 upper) {
    return (u64)le32toh(upper) << BITS_IN_HALF | le32toh(lower);
}

/* The kernel names a root user only if the capabilities hold neither in our user namespace nor in one above it. */
static struct capabilities read_capabilities(int tid, const char *path) {
    struct vfs_ns_cap_data stored = {0};
    ssize_t size = getxattr(path, "security.capability", &stored, sizeof stored);
    if (size <= 0 || (size == XATTR_CAPS_SZ_3 && !is_root_of(tid, le32toh(stored.rootid)))) {
        return (struct capabilities){0};
    }
    return (struct capabilities){
        .is_present = true,
        .permitted = join_halves(stored.data[0].permitted, stored.data[1].permitted),
        .inheritable = join_halves(stored.data[0].inheritable, stored.data[1].inheritable),
    };
}

static struct grants read_grants(int tid, const char *path) {
    struct stat file;
    struct statvfs mount;
    if (stat(path, &file) != 0 || statvfs(path, &mount) != 0 || (mount.f_flag & ST_NOSUID)) {
        return (struct grants){0};
    }
    struct grants grants = {.user = file.st_uid, .group = file.st_gid, .capabilities = read_capabilities(tid, path)};
    if ((file.st_mode & (S_ISUID | S_ISGID)) && id_inside(tid, "uid_map", file.st_uid) != NOT_MAPPED &&
        id_inside(tid, "gid_map", file.st_gid) != NOT_MAPPED) {
        grants.sets_user = (file.st_mode & S_ISUID) != 0;
        grants.sets_group = (file.st_mode & S_ISGID) && (file.st_mode & S_IXGRP);
    }
    return grants;
}

/* No task shows its securebits, so ours stand for those that it has inherited. */
static bool is_privileged_as_root(int tid, const struct grants *grants) {
    if (prctl(PR_GET_SECUREBITS, 0, 0, 0, 0) & SECBIT_NOROOT) {
        return false;
    }
    if (is_root_of(tid, status_field(tid, "Uid", REAL_ID, DECIMAL))) {
        return true;
    }
    return !grants->capabilities.is_present && is_root_of(tid, status_field(tid, "Uid", EFFECTIVE_ID, DECIMAL));
}

static bool lacks_capabilities(int tid, const struct grants *grants) {
    u64 lacking = ~capability_set(tid, "CapPrm");
    u64 bounding = capability_set(tid, "CapBnd") & lacking;
    u64 inheritable = capability_set(tid, "CapInh") & lacking;
    if ((bounding & grants->capabilities.permitted) || (inheritable & grants->capabilities.inheritable)) {
        return true;
    }
    /* For root, every program counts as having them all. */
    return (bounding | inheritable) != 0 && is_privileged_as_root(tid, grants);
}

static bool may_be_our_doing(struct exec_facts exec) {
    if (exec.is_no_new_privs_ours) {
        return true;
    }
    bool can_trace_any = (capability_set(getpid(), "CapEff") & 1ULL << CAP_SYS_PTRACE) != 0;
    return !can_trace_any && status_number(exec.tid, "NoNewPrivs") <= 0;
}

enum privilege find_lost_privilege(struct exec_facts exec) {
    int tid = exec.tid;
    if (!may_be_our_doing(exec)) {
        return PRIVILEGE_NONE;
    }
    /* For a script this is the interpreter, whose privileges are the ones that count. */
    char path[PROC_PATH_ROOM];
    proc_path(path, tid, "exe");
    if (access(path, F_OK) != 0 && exec.file >= 0) {
        snprintf(path, sizeof path, "/proc/self/fd/%d", exec.file);
    }
    struct grants grants = read_grants(tid, path);
    enum privilege lost = PRIVILEGE_NONE;
    if (grants.sets_user && grants.user != status_field(tid, "Uid", EFFECTIVE_ID, DECIMAL)) {
        lost = PRIVILEGE_USER;
    } else if (grants.sets_group && grants.group != status_field(tid, "Gid", EFFECTIVE_ID, DECIMAL)) {
        lost = PRIVILEGE_GROUP;
    } else if (lacks_capabilities(tid, &grants)) {
        lost = PRIVILEGE_CAPABILITIES;
    }
    /* A task that was killed meanwhile has no status, and has lost nothing. */
    if (lost != PRIVILEGE_NONE && has_ended(tid)) {
        return PRIVILEGE_NONE;
    }
    return lost;
}
