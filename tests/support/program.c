#include <ftw.h>
#include <sqlite3.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/wait.h>
#include <unistd.h>

#include "arithmetic.h"
#include "safetensors.h"
#include "support.h"

/* Criterion runs each test in a process of its own. */
static char scratch[] = "/tmp/ranksim-test-XXXXXX";
static struct kept_text {
    struct kept_text *next;
    char *text;
} * kept_texts;

static int remove_entry(const char *path, const struct stat *status, int kind, struct FTW *where)
{
    return remove(path);
}

static void remove_scratch(void)
{
    nftw(scratch, remove_entry, 8, FTW_DEPTH | FTW_PHYS);
}

void enter_scratch(void)
{
    static bool entered;
    if (entered)
        return;
    entered = true;
    cr_assert(mkdtemp(scratch) && chdir(scratch) == 0 && atexit(remove_scratch) == 0);
    setenv("RANKSIM", RANKSIM_PROGRAM, 1);
    setenv("SOURCE", SOURCE_ROOT, 1);
    unsetenv("RANKSIM_DB");
}

static char *keep(char *text)
{
    struct kept_text *kept = malloc(sizeof *kept);
    if (!kept || !text)
        abort();
    *kept = (struct kept_text){kept_texts, text};
    kept_texts = kept;
    return text;
}

#define FORMAT_INTO(text)                                                                          \
    char *(text);                                                                                  \
    va_list args;                                                                                  \
    va_start(args, format);                                                                        \
    keep(vasprintf(&(text), format, args) < 0 ? NULL : (text));                                    \
    va_end(args)

const char *read_file(const char *path, size_t *size)
{
    enter_scratch();
    FILE *file = fopen(path, "rb");
    cr_assert_not_null(file, "cannot read %s", path);
    fseek(file, 0, SEEK_END);
    size_t length = (size_t)ftell(file);
    rewind(file);
    char *bytes = keep(calloc(length + 1, 1));
    cr_assert_eq(fread(bytes, 1, length, file), length);
    fclose(file);
    if (size)
        *size = length;
    return bytes;
}

void write_file(const char *path, const void *bytes, size_t size)
{
    enter_scratch();
    FILE *file = fopen(path, "wb");
    cr_assert(file && fwrite(bytes, 1, size, file) == size && fclose(file) == 0);
}

void write_tensor_file(const char *path, const char *name, rs_dtype dtype, rs_shape shape,
                       const double *values)
{
    enter_scratch();
    int64_t count = rsi_product(shape.dims, shape.ndim);
    rsi_stored entry = {name, dtype, {shape.ndim}, .bytes = count * rs_dtype_size(dtype)};
    memcpy(entry.shape.dims, shape.dims, sizeof shape.dims);
    char *bytes = keep(malloc((size_t)entry.bytes));
    rs_convert(bytes, dtype, values, RS_F64, count);
    FILE *out = fopen(path, "wb");
    cr_assert(out && rsi_safetensors_write_header(out, &entry, 1, NULL, &(rsi_problem){0}));
    cr_assert(fwrite(bytes, (size_t)entry.bytes, 1, out) == 1 && fclose(out) == 0);
}

result shell(const char *format, ...)
{
    enter_scratch();
    FORMAT_INTO(command);
    setenv("TEST_COMMAND", command, 1);
    int status = system("sh -c \"$TEST_COMMAND\" >.out 2>.err </dev/null");
    return (result){WIFEXITED(status) ? WEXITSTATUS(status) : -1, read_file(".out", NULL),
                    read_file(".err", NULL)};
}

result ranksim(const char *format, ...)
{
    FORMAT_INTO(arguments);
    return shell("\"$RANKSIM\" %s", arguments);
}

result ranksim_ok(const char *format, ...)
{
    FORMAT_INTO(arguments);
    result got = ranksim("%s", arguments);
    cr_assert_eq(got.status, 0, "ranksim %s\ngave status %d:\n%s%s", arguments, got.status, got.out,
                 got.err);
    return got;
}

void assert_refused(result got, int status, const char *text)
{
    cr_assert_eq(got.status, status, "status %d, not %d, for \"%s\":\n%s%s", got.status, status,
                 text, got.out, got.err);
    assert_contains(got.err, text);
    cr_assert_eq(strchr(got.err, '\n'), got.err + strlen(got.err) - 1, "not one line:\n%s",
                 got.err);
}

static int add_row(void *out, int count, char **values, char **names)
{
    for (int i = 0; i < count; i++)
        fprintf(out, "%s%c", values[i] ? values[i] : "", i + 1 < count ? '|' : '\n');
    return 0;
}

const char *sql(const char *format, ...)
{
    enter_scratch();
    FORMAT_INTO(query);
    char *rows;
    size_t length;
    FILE *out = open_memstream(&rows, &length);
    sqlite3 *db;
    cr_assert_eq(sqlite3_open_v2("ranksim.db", &db, SQLITE_OPEN_READWRITE, NULL), SQLITE_OK);
    sqlite3_busy_timeout(db, 10000);
    cr_assert_eq(sqlite3_exec(db, query, add_row, out, NULL), SQLITE_OK, "%s: %s", query,
                 sqlite3_errmsg(db));
    sqlite3_close(db);
    fclose(out);
    rows[length ? length - 1 : 0] = '\0';
    return keep(rows);
}
