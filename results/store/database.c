#include "database.h"

#include <errno.h>
#include <libgen.h>
#include <limits.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#include "files.h"
#include "one_machine.h"

enum { PAUSE_MILLISECONDS = 5, QUIET_MILLISECONDS = 1000, BUSY_MILLISECONDS = 60000 };

bool rsi_db_failed(rsi_db *db)
{
    int code = sqlite3_errcode(db->handle) & 0xFF;
    db->problem->lasting |= !db->problem->status;
    if (code == SQLITE_NOMEM || sqlite3_extended_errcode(db->handle) == SQLITE_IOERR_NOMEM ||
        (code == SQLITE_IOERR && sqlite3_system_errno(db->handle) == ENOMEM))
        return rsi_out_of_memory(db->problem);
    if (code == SQLITE_NOTADB)
        return rsi_reject(db->problem, "%s is not a ranksim database", db->path);
    if (code == SQLITE_CORRUPT || code == SQLITE_ERROR)
        return rsi_reject(db->problem, "%s is damaged: %s", db->path, sqlite3_errmsg(db->handle));
    return rsi_complain(db->problem, RS_ERR_SYSTEM, "%s: %s", db->path, sqlite3_errmsg(db->handle));
}

static int bind_blob(sqlite3_stmt *statement, int index, rsi_blob blob)
{
    return sqlite3_bind_blob64(statement, index, blob.bytes, blob.size, SQLITE_TRANSIENT);
}

static bool bind(rsi_db *db, sqlite3_stmt *statement, const char *types, va_list args)
{
    int result = SQLITE_OK;
    for (int i = 0; types[i] && result == SQLITE_OK; i++) {
        if (types[i] == 'i')
            result = sqlite3_bind_int64(statement, i + 1, va_arg(args, int64_t));
        else if (types[i] == 'd')
            result = sqlite3_bind_double(statement, i + 1, va_arg(args, double));
        else if (types[i] == 'b')
            result = bind_blob(statement, i + 1, va_arg(args, rsi_blob));
        else
            result = sqlite3_bind_text(statement, i + 1, va_arg(args, const char *), -1,
                                       SQLITE_TRANSIENT);
    }
    return result == SQLITE_OK || rsi_db_failed(db);
}

static sqlite3_stmt *prepare(rsi_db *db, const char *sql, const char *types, va_list args)
{
    sqlite3_stmt *statement = NULL;
    if (db->problem->status || !db->handle)
        return NULL;
    if (sqlite3_prepare_v2(db->handle, sql, -1, &statement, NULL) != SQLITE_OK)
        rsi_db_failed(db);
    else if (bind(db, statement, types, args))
        return statement;
    sqlite3_finalize(statement);
    return NULL;
}

#define PREPARE(statement)                                                                         \
    va_list args;                                                                                  \
    va_start(args, types);                                                                         \
    sqlite3_stmt *(statement) = prepare(db, sql, types, args);                                     \
    va_end(args)

sqlite3_stmt *rsi_db_query(rsi_db *db, const char *sql, const char *types, ...)
{
    PREPARE(rows);
    return rows;
}

bool rsi_db_next(rsi_db *db, sqlite3_stmt *rows)
{
    /* Reading a column as text can run out of memory, and says so only here. */
    if (rows && sqlite3_errcode(db->handle) == SQLITE_NOMEM)
        rsi_out_of_memory(db->problem);
    int result = rows && !db->problem->status ? sqlite3_step(rows) : SQLITE_DONE;
    if (result == SQLITE_ROW)
        return true;
    if (result != SQLITE_DONE)
        rsi_db_failed(db);
    sqlite3_finalize(rows);
    return false;
}

bool rsi_db_run(rsi_db *db, const char *sql, const char *types, ...)
{
    PREPARE(statement);
    while (rsi_db_next(db, statement)) {
    }
    return !db->problem->status;
}

int64_t rsi_db_integer(rsi_db *db, const char *sql, const char *types, ...)
{
    PREPARE(rows);
    if (!rsi_db_next(db, rows))
        return 0;
    int64_t value = sqlite3_column_int64(rows, 0);
    sqlite3_finalize(rows);
    return value;
}

sqlite3_stmt *rsi_db_prepared(rsi_db *db, sqlite3_stmt **kept, const char *sql)
{
    if (!*kept)
        *kept = rsi_db_query(db, sql, "");
    return *kept;
}

bool rsi_db_rerun(rsi_db *db, sqlite3_stmt *statement, const char *types, ...)
{
    if (!statement || db->problem->status)
        return false;
    va_list args;
    va_start(args, types);
    bool done = bind(db, statement, types, args) &&
                (sqlite3_step(statement) == SQLITE_DONE || rsi_db_failed(db));
    va_end(args);
    sqlite3_reset(statement);
    return done;
}

const char *rsi_text_at(sqlite3_stmt *row, int column)
{
    const char *text = (const char *)sqlite3_column_text(row, column);
    return text ? text : "";
}

/* SQLite's busy handler: pauses, and says whether to try again. */
static int wait_for_lock(void *arg, int tries)
{
    rsi_db *db = arg;
    if (db->while_locked && db->waited >= QUIET_MILLISECONDS)
        db->while_locked(db, db->waited == QUIET_MILLISECONDS);
    if (db->problem->status || db->waited >= BUSY_MILLISECONDS)
        return false;
    sqlite3_sleep(PAUSE_MILLISECONDS);
    db->waited += PAUSE_MILLISECONDS;
    return true;
}

static bool connect_to(rsi_db *db, int flags, const char *parameters)
{
    /* As a URI with every byte escaped, so that any file name means itself. */
    sqlite3_str *uri = sqlite3_str_new(NULL);
    sqlite3_str_appendall(uri, *db->path == '/' ? "file://" : "file:./");
    for (const char *c = db->path; *c; c++)
        sqlite3_str_appendf(uri, *c == '/' ? "/" : "%%%02X", (unsigned char)*c);
    sqlite3_str_appendall(uri, parameters);
    char *name = sqlite3_str_finish(uri);
    if (!name)
        return rsi_out_of_memory(db->problem);
    int result = sqlite3_open_v2(name, &db->handle, flags | SQLITE_OPEN_URI, NULL);
    sqlite3_free(name);
    if (result != SQLITE_OK)
        return rsi_db_failed(db);
    sqlite3_busy_handler(db->handle, wait_for_lock, db);
    return rsi_require_one_machine(db, false);
}

/* 0 for a database with nothing in it yet. One statement, so that it sees one state of a database
 * that another process is creating. */
static int checked_version(rsi_db *db)
{
    sqlite3_stmt *row =
        rsi_db_query(db,
                     "SELECT application_id, user_version, (SELECT count(*) FROM sqlite_schema)"
                     " FROM pragma_application_id, pragma_user_version",
                     "");
    if (!rsi_db_next(db, row))
        return 0;
    int application = sqlite3_column_int(row, 0), version = sqlite3_column_int(row, 1);
    bool blank = application == 0 && version == 0 && sqlite3_column_int(row, 2) == 0;
    sqlite3_finalize(row);
    if (!blank && (application != RSI_APPLICATION_ID || version < 1))
        rsi_reject(db->problem, "%s is not a ranksim database", db->path);
    else if (version > rsi_schema_version)
        rsi_reject(db->problem,
                   "%s is of format version %d, from a newer ranksim; this one reads up to %d",
                   db->path, version, rsi_schema_version);
    db->problem->lasting = db->problem->status != RS_OK;
    return version;
}

static void migrate(rsi_db *db, int version)
{
    for (; version < rsi_schema_version && !db->problem->status; version++) {
        rsi_phrase stamp = rsi_format("PRAGMA application_id = %d; PRAGMA user_version = %d",
                                      RSI_APPLICATION_ID, version + 1);
        if (sqlite3_exec(db->handle, rsi_migrations[version], NULL, NULL, NULL) != SQLITE_OK ||
            sqlite3_exec(db->handle, stamp.text, NULL, NULL, NULL) != SQLITE_OK)
            rsi_db_failed(db);
    }
}

/* Reading must not change the file, nor copy it, for it may be large. So the tables and views that
 * an older version lacks are made as temporary ones. */
static void migrate_temporarily(rsi_db *db, int version)
{
    rsi_db_run(db, "PRAGMA query_only = 0", "");
    for (; version < rsi_schema_version; version++) {
        sqlite3_stmt *script =
            rsi_db_query(db,
                         "SELECT replace(replace(?, 'CREATE TABLE', 'CREATE TEMP TABLE'),"
                         " 'CREATE VIEW', 'CREATE TEMP VIEW')",
                         "s", rsi_migrations[version]);
        while (rsi_db_next(db, script))
            if (sqlite3_exec(db->handle, rsi_text_at(script, 0), NULL, NULL, NULL) != SQLITE_OK)
                rsi_db_failed(db);
    }
    rsi_db_run(db, "PRAGMA query_only = 1", "");
}

static bool folder_allows(const char *path, int mode)
{
    char copy[PATH_MAX];
    snprintf(copy, sizeof copy, "%s", path);
    return access(dirname(copy), mode) == 0;
}

static bool is_plain_file(rsi_db *db, const struct stat *status)
{
    /* SQLite takes a file of one byte for an empty one, and would write over it. */
    return (S_ISREG(status->st_mode) && status->st_size != 1) ||
           rsi_reject(db->problem, "%s is not a ranksim database", db->path);
}

static bool has_beside(const char *path, const char *suffix)
{
    char other[PATH_MAX + 8];
    snprintf(other, sizeof other, "%s%s", path, suffix);
    return access(other, F_OK) == 0;
}

/* A log is read through an index in the -shm file. Where that cannot be made, SQLite keeps the
 * index in memory, but only under an exclusive lock, which the unix-none VFS pretends to take. */
static void connect_without_index(rsi_db *db)
{
    if (!connect_to(db, SQLITE_OPEN_READONLY, "?vfs=unix-none"))
        return;
    sqlite3_db_config(db->handle, SQLITE_DBCONFIG_NO_CKPT_ON_CLOSE, 1, NULL);
    rsi_db_run(db, "PRAGMA locking_mode = EXCLUSIVE", "");
}

/* A log beside the file belongs to a writer, live or killed, and must not be folded in. Without
 * one, a read-only connection would leave an empty log behind, or fail to make it. */
static void connect_to_read(rsi_db *db, const char *target)
{
    bool has_log = has_beside(target, "-wal"), can_add_files = folder_allows(target, W_OK);
    if (has_log && (can_add_files || has_beside(target, "-shm")))
        connect_to(db, SQLITE_OPEN_READONLY, "");
    else if (has_log)
        connect_without_index(db);
    else if (can_add_files && access(target, W_OK) == 0)
        connect_to(db, SQLITE_OPEN_READWRITE, "");
    else
        connect_to(db, SQLITE_OPEN_READONLY, "?immutable=1");
}

static bool open_to_read(rsi_db *db, const char *path, rsi_problem *problem)
{
    struct stat status;
    if (stat(path, &status) != 0)
        return errno == ENOENT
                   ? rsi_reject(problem, "there is no database %s; a run makes one", path)
                   : rsi_file_problem(problem, "read", path);
    char target[PATH_MAX];
    if (!realpath(path, target))
        return rsi_file_problem(problem, "read", path);
    if (!is_plain_file(db, &status) || !rsi_check_database_path(path, problem))
        return false;
    connect_to_read(db, target);
    rsi_db_run(db, "PRAGMA query_only = 1", "");
    rsi_db_run(db, "BEGIN", "");

    int version = checked_version(db);
    if (!problem->status && version < rsi_schema_version)
        migrate_temporarily(db, version);
    return !problem->status;
}

static bool open_to_write(rsi_db *db, const char *path, rsi_problem *problem)
{
    struct stat status;
    if (!rsi_check_database_path(path, problem))
        return false;
    if (stat(path, &status) != 0)
        return (errno == ENOENT && folder_allows(path, W_OK)) ||
               rsi_file_problem(problem, "create", path);
    if (!is_plain_file(db, &status))
        return false;
    if (access(path, R_OK | W_OK) != 0)
        return rsi_file_problem(problem, "write", path);
    connect_to(db, SQLITE_OPEN_READWRITE, "");
    checked_version(db);
    return rsi_require_one_machine(db, true);
}

bool rsi_db_open(rsi_db *db, bool to_write)
{
    return (to_write ? open_to_write : open_to_read)(db, db->path, db->problem);
}

bool rsi_db_open_to_read(rsi_db *db, const char *path, rsi_problem *problem)
{
    *db = (rsi_db){.path = path, .problem = problem};
    return rsi_db_open(db, false);
}

bool rsi_db_open_to_write(rsi_db *db, const char *path, rsi_problem *problem)
{
    *db = (rsi_db){.path = path, .problem = problem};
    return rsi_db_open(db, true);
}

bool rsi_db_open_scratch(rsi_db *db, rsi_problem *problem)
{
    *db = (rsi_db){NULL, "the temporary database", problem};
    return sqlite3_open("", &db->handle) == SQLITE_OK || rsi_db_failed(db);
}

bool rsi_db_open_bytes(rsi_db *db, rsi_blob serialized, rsi_problem *problem)
{
    sqlite3_int64 size = (sqlite3_int64)serialized.size;
    return rsi_db_open_scratch(db, problem) &&
           (sqlite3_deserialize(db->handle, "main", (unsigned char *)serialized.bytes, size, size,
                                SQLITE_DESERIALIZE_READONLY) == SQLITE_OK ||
            rsi_db_failed(db));
}

void rsi_db_close(rsi_db *db)
{
    sqlite3_close(db->handle);
    rsi_remove_machine_mark(db);
    db->handle = NULL;
}

/* A log lets people query the database while runs write it. The switch ignores the busy handler. */
static void use_log(rsi_db *db)
{
    int result;
    do
        result = sqlite3_exec(db->handle, "PRAGMA journal_mode = WAL; PRAGMA synchronous = NORMAL",
                              NULL, NULL, NULL);
    while (result == SQLITE_BUSY && wait_for_lock(db, 0));
    if (result != SQLITE_OK)
        rsi_db_failed(db);
}

bool rsi_db_begin(rsi_db *db)
{
    if (db->problem->status ||
        (!db->handle && !connect_to(db, SQLITE_OPEN_READWRITE | SQLITE_OPEN_CREATE, "")))
        return false;
    db->waited = 0;
    if (!db->written)
        use_log(db);
    if (rsi_db_run(db, "BEGIN IMMEDIATE", "") && !db->written && rsi_require_one_machine(db, true))
        migrate(db, checked_version(db));
    db->written = !db->problem->status;
    return db->written;
}

bool rsi_db_commit(rsi_db *db)
{
    if (rsi_db_run(db, "COMMIT", ""))
        return true;
    if (db->handle)
        sqlite3_exec(db->handle, "ROLLBACK", NULL, NULL, NULL);
    db->written = false; /* the schema may have gone with it */
    return false;
}

#define LATEST_FIRST " ORDER BY started_at DESC, id DESC LIMIT 1"

int64_t rsi_db_find_run(rsi_db *db, const char *name)
{
    /* The cast keeps a tag such as 1e3 from being taken for a number. */
    int64_t run =
        strcasecmp(name, "last") == 0
            ? rsi_db_integer(db, "SELECT id FROM stored_run" LATEST_FIRST, "")
            : rsi_db_integer(db,
                             "SELECT coalesce((SELECT id FROM stored_run WHERE id = ?1"
                             "  AND CAST(id AS TEXT) = ?1),"
                             " (SELECT id FROM stored_run WHERE uuid = lower(?1)),"
                             " (SELECT id FROM stored_run WHERE tag = ?1" LATEST_FIRST "))",
                             "s", name);
    if (!run)
        rsi_reject(db->problem, "%s has no run \"%.80s\"; name one by id, by tag or as last",
                   db->path, name);
    return run;
}
