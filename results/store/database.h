/* The results database: opening it, its schema, and statements. */
#ifndef RSI_DATABASE_H
#define RSI_DATABASE_H

#include <sqlite3.h>
#include <stddef.h>

#include "problem.h"

enum { RSI_APPLICATION_ID = 0x52534D31 }; /* "RSM1" */

/* Calls do nothing once `problem` is set, so a sequence of them needs one check at its end. */
typedef struct rsi_db {
    sqlite3 *handle; /* NULL until a database to write has been created */
    const char *path;
    rsi_problem *problem;
    bool written;
    bool is_marked; /* as this machine's, by a lock on the descriptor `marked_log` */
    int marked_log;

    /* If set, is called often once a wait for another process's lock has lasted a second. It ends
     * the wait by setting the problem. */
    void (*while_locked)(struct rsi_db *db, bool first);
    int waited; /* in milliseconds, for this transaction */
} rsi_db;

/* The file must exist, and is never changed. All queries see it as it was when opened. */
bool rsi_db_open_to_read(rsi_db *db, const char *path, rsi_problem *problem);

/* Refuses a file that is not ours, but creates and changes nothing before rsi_db_begin. */
bool rsi_db_open_to_write(rsi_db *db, const char *path, rsi_problem *problem);

/* Either of those, for a `db` whose path, problem and while_locked the caller has set. */
bool rsi_db_open(rsi_db *db, bool to_write);

/* A private database to write, which is gone once closed. */
bool rsi_db_open_scratch(rsi_db *db, rsi_problem *problem);

typedef struct {
    const void *bytes;
    size_t size;
} rsi_blob;

/* To read what sqlite3_serialize gave, which must outlive it. */
bool rsi_db_open_bytes(rsi_db *db, rsi_blob serialized, rsi_problem *problem);

void rsi_db_close(rsi_db *db);

/* A write transaction, which waits for other writers. rsi_db_commit rolls back after a problem. */
bool rsi_db_begin(rsi_db *db);
bool rsi_db_commit(rsi_db *db);

/* `types` has a letter for each argument that follows: i for int64_t, d for double, b for rsi_blob,
 * s for a string or NULL. rsi_db_next is true at each row, and finalizes the statement after the
 * last. */
sqlite3_stmt *rsi_db_query(rsi_db *db, const char *sql, const char *types, ...);
bool rsi_db_next(rsi_db *db, sqlite3_stmt *rows);

bool rsi_db_run(rsi_db *db, const char *sql, const char *types, ...);

/* The first column of the first row, or 0. */
int64_t rsi_db_integer(rsi_db *db, const char *sql, const char *types, ...);

/* The statement in `*kept`, which is prepared at its first use. */
sqlite3_stmt *rsi_db_prepared(rsi_db *db, sqlite3_stmt **kept, const char *sql);

/* Runs a prepared statement once more, with new arguments. */
bool rsi_db_rerun(rsi_db *db, sqlite3_stmt *statement, const char *types, ...);

/* Makes SQLite's last error the problem. Returns false. */
bool rsi_db_failed(rsi_db *db);

/* A column as text; "" for NULL. */
const char *rsi_text_at(sqlite3_stmt *row, int column);

/* The run that an id, a UUID, a tag or "last" names; 0 after a problem. The latter two mean the run
 * that started last, which after a merge need not have the highest id. */
int64_t rsi_db_find_run(rsi_db *db, const char *name);

/* ---- merge.c ---- */

typedef struct {
    int64_t added;
    int64_t updated; /* had been merged while incomplete, and has gone on since */
    int64_t known;
    int64_t last; /* the id that the last of these runs has in the destination */
} rsi_merged;

/* Copies the run `only`, or if that is 0 every run, inside the caller's transaction on `into`. Both
 * databases must have the same problem. */
rsi_merged rsi_db_merge(rsi_db *into, rsi_db *from, int64_t only);

/* Takes a run out again, in a transaction of its own. */
void rsi_db_erase_run(rsi_db *db, int64_t run);

/* schema.c: element i takes a database from version i to i + 1. */
extern const char *const rsi_migrations[];
extern const int rsi_schema_version;

#endif
