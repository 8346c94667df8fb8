#include "common/cpu.h"

#include "protocol/layout.h"
#include "protocol/memory.h"

#include <fcntl.h>
#include <sched.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

static gb_isa widest_isa(void)
{
#ifdef __x86_64__
    if (__builtin_cpu_supports("avx512f") && __builtin_cpu_supports("avx512bw") &&
        __builtin_cpu_supports("avx512dq") && __builtin_cpu_supports("avx512vl"))
        return GB_ISA_AVX512;
    if (__builtin_cpu_supports("avx2") && __builtin_cpu_supports("fma"))
        return GB_ISA_AVX2;
#endif
    return GB_ISA_PORTABLE;
}

gb_isa gb_cpu_isa(void)
{
    const char *wanted = getenv("GRADBUS_KERNELS");
    const gb_isa widest = widest_isa();
    for (gb_isa isa = GB_ISA_PORTABLE; wanted && isa < widest; isa++)
        if (strcmp(wanted, gb_isa_name(isa)) == 0)
            return isa;
    return widest;
}

const char *gb_isa_name(gb_isa isa)
{
    static const char *const names[] = {"portable", "avx2", "avx512"};
    return names[isa];
}

/* The `index`th number after `label` at the start of a line, or 0: also for "max" and -1. */
static uint64_t number_in(const char *path, const char *label, int index)
{
    FILE *file = fopen(path, "re");
    if (!file)
        return 0;
    long long value = 0;
    char line[256];
    while (fgets(line, sizeof line, file)) {
        if (strncmp(line, label, strlen(label)) != 0)
            continue;
        char *next = line + strlen(label);
        for (int i = 0; i <= index; i++)
            value = strtoll(next, &next, 10);
        break;
    }
    fclose(file);
    return value > 0 ? (uint64_t)value : 0;
}

unsigned gb_cpu_count(void)
{
    cpu_set_t allowed;
    const uint64_t cores = sched_getaffinity(0, sizeof allowed, &allowed) ? 1 : CPU_COUNT(&allowed);
    uint64_t quota = number_in("/sys/fs/cgroup/cpu.max", "", 0);
    uint64_t period = number_in("/sys/fs/cgroup/cpu.max", "", 1);
    if (!quota) {
        quota = number_in("/sys/fs/cgroup/cpu/cpu.cfs_quota_us", "", 0);
        period = number_in("/sys/fs/cgroup/cpu/cpu.cfs_period_us", "", 0);
    }
    return (unsigned)(quota && period ? GB_MIN(cores, (quota + period - 1) / period) : cores);
}

uint64_t gb_memory_total(void)
{
    return number_in("/proc/meminfo", "MemTotal:", 0) * 1024;
}

uint64_t gb_machine_id(void)
{
    const int fd = open("/proc/sys/kernel/random/boot_id", O_RDONLY | O_CLOEXEC);
    if (fd < 0)
        return 0;
    unsigned char text[64];
    const ssize_t size = read(fd, text, sizeof text);
    close(fd);
    uint64_t id = 0;
    for (ssize_t i = 0; i < size; i++)
        id = gb_mix(id + text[i]) | 1;
    return id;
}

typedef struct {
    const char *marker; /* in its line of /proc/self/cgroup, before the path */
    const char *mount, *limit, *used;
} cgroup_kind;

static void narrow_to_cgroup(gb_memory *memory, const cgroup_kind *kind, const char *path)
{
    GB_AUTO(gb_free) char *limit_file = gb_format("%s%s/%s", kind->mount, path, kind->limit);
    const uint64_t limit = number_in(limit_file, "", 0);
    if (!limit)
        return;
    GB_AUTO(gb_free) char *stat_file = gb_format("%s%s/memory.stat", kind->mount, path);
    const uint64_t available = limit - GB_MIN(number_in(stat_file, kind->used, 0), limit);
    if (available < memory->available)
        *memory = (gb_memory){limit, available, true, memory->lowest_total};
    memory->lowest_total = GB_MIN(memory->lowest_total, limit);
}

gb_memory gb_memory_now(void)
{
    static const cgroup_kind kinds[] = {
        {"0::", "/sys/fs/cgroup", "memory.max", "anon "},
        {":memory:", "/sys/fs/cgroup/memory", "memory.limit_in_bytes", "total_rss "},
    };
    const uint64_t machine = number_in("/proc/meminfo", "MemAvailable:", 0) * 1024;
    gb_memory memory = {gb_memory_total(), machine};
    if (!machine)
        memory = (gb_memory){UINT64_MAX / 2, UINT64_MAX / 2};
    memory.lowest_total = memory.total;
    FILE *file = fopen("/proc/self/cgroup", "re");
    char line[1024];
    while (file && fgets(line, sizeof line, file)) {
        line[strcspn(line, "\n")] = '\0';
        for (const cgroup_kind *kind = kinds; kind < kinds + GB_COUNT(kinds); kind++) {
            char *path = strstr(line, kind->marker);
            if (!path)
                continue;
            /* Each group above this process's own may have a limit too. */
            path += strlen(kind->marker);
            for (char *end = strchr(path, '\0'); end; end = strrchr(path, '/')) {
                *end = '\0';
                narrow_to_cgroup(&memory, kind, path);
            }
        }
    }
    if (file)
        fclose(file);
    return memory;
}

uint64_t gb_memory_limit(void)
{
    return gb_memory_now().lowest_total;
}
