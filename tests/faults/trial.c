#include "trial.h"

#include <ctype.h>
#include <dirent.h>
#include <fcntl.h>
#include <inttypes.h>
#include <signal.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/wait.h>
#include <unistd.h>
#include <xxhash.h>

#include "arithmetic.h"
#include "builtins.h"
#include "files.h"
#include "host.h"
#include "require.h"

enum { HANG_SECONDS = 60, MOST_WORDS = 64, BROKEN = 99 };

static const char OUT[] = ".stdout", ERR[] = ".stderr";

/* What every trial finds. They stay mapped after they are removed. */
static struct {
    const char *name;
    rsi_input content;
} fixtures[] = {{"ranksim.db"}, {"other.db"}, {"input"}, {"state"}};

static rsi_phrase folder;
static traces at_first;

/* Between the parent and its child. */
static struct {
    int64_t call;
    traces seen;
} * shared;

static void empty_the_folder(void)
{
    DIR *files = opendir(folder.text);
    REQUIRE(files);
    for (const struct dirent *entry; (entry = readdir(files));)
        unlinkat(dirfd(files), entry->d_name, 0);
    closedir(files);
}

static void read_start(const char *path, char *text, size_t size)
{
    int file = open(path, O_RDONLY);
    REQUIRE(file >= 0);
    ssize_t length = read(file, text, size - 1);
    REQUIRE(length >= 0 && close(file) == 0);
    text[length] = '\0';
}

/* ---- In the child ---- */

static _Noreturn void broken(const char *how, const char *detail)
{
    fprintf(stderr, "BROKEN: %s%s\n", how, detail);
    _exit(BROKEN);
}

/* Times and UUIDs differ from run to run, so only the letters that they lack count. */
static uint64_t hash_words(const char *path)
{
    rsi_input file;
    uint64_t hash = rsi_input_open(&file, path, &(rsi_problem){0});
    for (const char *c = file.bytes; c < file.bytes + file.size; c++)
        if (isalpha((unsigned char)*c) && !isxdigit((unsigned char)*c))
            hash = XXH3_64bits_withSeed(c, 1, hash);
    rsi_input_close(&file);
    return hash;
}

static int require_ok(void *arg, int count, char **values, char **names)
{
    if (strcmp(values[0], "ok") != 0)
        broken("the database is damaged: ", values[0]);
    return 0;
}

static int add_run(void *arg, int count, char **values, char **names)
{
    traces *seen = arg;
    rsi_append(seen->runs, sizeof seen->runs, "%s\n", values[0]);
    return 0;
}

typedef struct {
    sqlite3 *db;
    uint64_t hash;
} census;

static int add_count(void *arg, int count, char **values, char **names)
{
    census *c = arg;
    c->hash = XXH3_64bits_withSeed(values[0], strlen(values[0]), c->hash);
    return 0;
}

static int count_rows(void *arg, int count, char **values, char **names)
{
    return sqlite3_exec(((census *)arg)->db, rsi_format("SELECT count(*) FROM %s", values[0]).text,
                        add_count, arg, NULL);
}

static void inspect_database(const char *path, traces *seen)
{
    static const char RUNS[] =
        "SELECT printf('%s %s %s %s, %d steps, %d scalars, %d errors, %d findings', scenario,"
        " verdict, finding, digest, steps, (SELECT count(*) FROM scalars WHERE run = r.id),"
        " (SELECT count(*) FROM errors WHERE run = r.id),"
        " (SELECT count(*) FROM findings WHERE run = r.id))"
        " FROM runs r WHERE verdict IN ('pass', 'fail') ORDER BY id";
    census c = {0};
    if (sqlite3_open_v2(path, &c.db, SQLITE_OPEN_READWRITE | SQLITE_OPEN_CREATE, NULL) ||
        sqlite3_exec(c.db, "PRAGMA integrity_check", require_ok, NULL, NULL) ||
        sqlite3_exec(c.db, "SELECT name FROM sqlite_schema WHERE type = 'table'", count_rows, &c,
                     NULL) ||
        (c.hash && sqlite3_exec(c.db, RUNS, add_run, seen, NULL)))
        broken("the database is damaged: ", sqlite3_errmsg(c.db));
    sqlite3_close(c.db);
    seen->rows = c.hash;
}

static void redirect(int stream, const char *path)
{
    int file = open(path, O_WRONLY | O_CREAT | O_TRUNC, 0600);
    REQUIRE(file >= 0 && dup2(file, stream) == stream && close(file) == 0);
}

static traces be_the_program(const char *command, fault planned)
{
    char line[1024], *rest = line, *words[MOST_WORDS + 1] = {0};
    snprintf(line, sizeof line, "ranksim %s", command);
    int count = 0;
    while (rest && count < MOST_WORDS)
        words[count++] = strsep(&rest, " ");
    redirect(STDOUT_FILENO, OUT);
    redirect(STDERR_FILENO, ERR);
    alarm(HANG_SECONDS);

    inject_begin(planned);
    traces seen = {rs_main(count, words, builtins, builtin_count)};
    seen.calls = inject_end();

    if (leaked_resource())
        broken("it leaks ", leaked_resource());
    seen.text = hash_words(OUT);
    seen.file = hash_words("output");
    inspect_database(strstr(command, "new.db") ? "new.db" : "ranksim.db", &seen);
    return seen;
}

static void lay_out_fixtures(void)
{
    empty_the_folder();
    for (int i = 0; i < RSI_COUNT(fixtures); i++) {
        int file = open(fixtures[i].name, O_WRONLY | O_CREAT | O_EXCL, 0600);
        const rsi_input *content = &fixtures[i].content;
        REQUIRE(file >= 0 && write(file, content->bytes, (size_t)content->size) == content->size);
        close(file);
    }
}

/* In a batch, the lines about the cases come first. */
static bool ends_with_one_line_about(const char *cause)
{
    char errors[8192];
    read_start(ERR, errors, sizeof errors);
    const char *line = strstr(errors, "ranksim: "), *end = line ? strchr(line, '\n') : NULL;
    bool follows_cases = strstr(errors, "PASS ") || strstr(errors, "FAIL ");
    return end && !end[1] && (line == errors || follows_cases) && strstr(line, cause);
}

static bool begins_with(const char *text, const char *start)
{
    return strncmp(text, start, strlen(start)) == 0;
}

/* A run that is stored with a verdict must be whole: one that the unharmed command stores too. */
static bool has_only_runs_of(const traces *seen, const traces *unharmed)
{
    for (const char *run = seen->runs, *end; (end = strchr(run, '\n')); run = end + 1)
        if (!memmem(unharmed->runs, strlen(unharmed->runs), run, (size_t)(end + 1 - run)))
            return false;
    return true;
}

static void judge(const char *command, fault_kind kind, const traces *seen, const traces *unharmed)
{
    const char *cause = kind == THREAD       ? "thread"
                        : kind == COLLECTIVE ? "the collective failed"
                                             : "memory";
    if (begins_with(unharmed->runs, at_first.runs) && !begins_with(seen->runs, at_first.runs))
        broken("an earlier run is lost", "");
    if (!has_only_runs_of(seen, unharmed))
        broken("it stores a wrong run:\n", seen->runs);
    if (access(rsi_format("output.%d.part", (int)getpid()).text, F_OK) == 0)
        broken("it leaves a partial file", "");
    /* JUnit XML tells of the error. */
    if (seen->file && seen->file != unharmed->file && !strstr(command, "--junit"))
        broken("it writes a wrong file", "");

    if (seen->status == RSI_EXIT_SYSTEM) {
        if (!ends_with_one_line_about(cause))
            broken("the message is not one line about ", cause);
    } else if (seen->status != unharmed->status) {
        broken("the exit status is ", rsi_format("%d", seen->status).text);
    } else if (seen->text != unharmed->text || seen->file != unharmed->file ||
               seen->rows != unharmed->rows) {
        /* It may do without what it was refused, as SQLite does without a larger cache. */
        broken("the results change, and there is no error", "");
    }
}

/* ---- In the parent ---- */

/* True in the child, which must end in exit(0), for LeakSanitizer to have its say. */
static bool in_child(void)
{
    fflush(stdout);
    pid_t child = fork();
    REQUIRE(child >= 0);
    return child == 0;
}

static bool child_ends_well(const char *command)
{
    int ending;
    REQUIRE(wait(&ending) > 0);
    if (ending == 0)
        return true;
    char output[2048], errors[8192];
    read_start(OUT, output, sizeof output);
    read_start(ERR, errors, sizeof errors);
    bool hung = WIFSIGNALED(ending) && WTERMSIG(ending) == SIGALRM;
    printf("FAILED at call %" PRId64 " (for a leak, that or an earlier one) of `%s`%s\n%s%s\n",
           shared->call, command, hung ? ": it hangs" : "", output, errors);
    return false;
}

static bool run_to_the_end(const char *command, fault_kind kind, bool with_fixtures, traces *seen)
{
    shared->call = 0;
    if (in_child()) {
        if (with_fixtures)
            lay_out_fixtures();
        shared->seen = be_the_program(command, (fault){kind});
        if (shared->seen.status > RSI_EXIT_FINDING)
            broken("it fails by itself", "");
        exit(0);
    }
    bool fine = child_ends_well(command);
    *seen = shared->seen;
    return fine;
}

bool run_unharmed(const char *command, fault_kind kind, traces *unharmed)
{
    return run_to_the_end(command, kind, true, unharmed);
}

bool survives(const char *command, fault_kind kind, int64_t trials, const traces *unharmed)
{
    if (trials == 0)
        return true;
    if (in_child()) {
        for (int64_t i = 0; i < trials; i++) {
            shared->call = 1 + (2 * i + 1) * unharmed->calls / (2 * trials);
            lay_out_fixtures();
            traces seen = be_the_program(command, (fault){kind, shared->call});
            judge(command, kind, &seen, unharmed);
        }
        exit(0);
    }
    return child_ends_well(command);
}

void trials_begin(const char *const *commands, int count)
{
    /* In memory if possible, since SQLite waits for the disk. */
    folder =
        rsi_format("%s/ranksim-faults-XXXXXX", access("/dev/shm", W_OK) == 0 ? "/dev/shm" : "/tmp");
    REQUIRE(mkdtemp(folder.text) && chdir(folder.text) == 0);
    unsetenv("RANKSIM_DB");
    inject_into_libraries();
    shared = mmap(NULL, sizeof *shared, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0);
    REQUIRE(shared != MAP_FAILED);

    for (int i = 0; i < count; i++)
        REQUIRE(run_to_the_end(commands[i], FAULT_KINDS, false, &at_first));
    for (int i = 0; i < RSI_COUNT(fixtures); i++)
        REQUIRE(rsi_input_open(&fixtures[i].content, fixtures[i].name, &(rsi_problem){0}));
}

void trials_end(void)
{
    empty_the_folder();
    rmdir(folder.text);
}
