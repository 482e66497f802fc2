#include "machine.h"

#include <dlfcn.h>
#include <inttypes.h>
#include <string.h>
#include <time.h>
#include <xxhash.h>

#include "files.h"
#include "platform.h"

/* The file may be out of reach, but a passing failure must not make the build look like another. */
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

bool rsi_describe_machine(rsi_machine *machine, rsi_problem *problem)
{
    Dl_info library;
    char program[PATH_MAX];
    rsi_program_path(program);
    uint64_t hash = hash_file(program, 0, problem);
    if (dladdr((void *)hash_file, &library) && strstr(library.dli_fname, "libranksim"))
        hash = hash_file(library.dli_fname, hash, problem);
    if (problem->status)
        return false;
    snprintf(machine->build, sizeof machine->build, "%012" PRIx64, hash >> 16);
    snprintf(machine->cpu, sizeof machine->cpu, "%s", rsi_cpu_name().text);
    return true;
}

double rsi_seconds(void)
{
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    return (double)now.tv_sec + (double)now.tv_nsec * 1e-9;
}
