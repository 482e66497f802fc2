#include "machine.h"

#include <dlfcn.h>
#include <inttypes.h>
#include <string.h>
#include <time.h>
#include <xxhash.h>

#include "files.h"

/* There may be no /proc, but a passing failure must not make the build look like another. */
static uint64_t hash_file(const char *path, uint64_t seed, rsi_problem *problem)
{
    rsi_problem unreadable = {0};
    rsi_input file;
    if (!rsi_input_open(&file, path, &unreadable) && unreadable.status == RS_ERR_SYSTEM)
        rsi_complain(problem, RS_ERR_SYSTEM, "%s", unreadable.text);
    seed = XXH3_64bits_withSeed(file.bytes, (size_t)file.size, seed);
    rsi_input_close(&file);
    return seed;
}

static void read_cpu(char *name, size_t size)
{
    snprintf(name, size, "unknown CPU");
    FILE *info = fopen("/proc/cpuinfo", "re");
    char line[256], family[16] = "";
    while (info && fgets(line, sizeof line, info)) {
        line[strcspn(line, "\n")] = '\0';
        const char *value = strstr(line, ": ");
        if (value && strncmp(line, "cpu family", 10) == 0)
            snprintf(family, sizeof family, " (family %s)", value + 2);
        if (value && strncmp(line, "model name", 10) == 0) {
            snprintf(name, size, "%s%s", value + 2, family);
            break;
        }
    }
    if (info)
        fclose(info);
}

bool rsi_describe_machine(rsi_machine *machine, rsi_problem *problem)
{
    Dl_info library;
    uint64_t hash = hash_file("/proc/self/exe", 0, problem);
    if (dladdr((void *)read_cpu, &library) && strstr(library.dli_fname, "libranksim"))
        hash = hash_file(library.dli_fname, hash, problem);
    if (problem->status)
        return false;
    snprintf(machine->build, sizeof machine->build, "%012" PRIx64, hash >> 16);
    read_cpu(machine->cpu, sizeof machine->cpu);
    return true;
}

double rsi_seconds(void)
{
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    return (double)now.tv_sec + (double)now.tv_nsec * 1e-9;
}
