/* Copying runs from one database to another. A run is known by its UUID, and gets a new id. */
#include <stddef.h>

#include "database.h"

enum { MOST_TABLES = 32 };

typedef struct {
    sqlite3_stmt *select, *insert, *erase;
} table;

typedef struct {
    rsi_db *into, *from;
    table tables[MOST_TABLES];
    int count;
} copier;

static void prepare_tables(copier *c)
{
    sqlite3_stmt *row =
        rsi_db_query(c->into,
                     "SELECT t.name, max(CASE c.cid WHEN 0 THEN c.name END), group_concat('?')"
                     " FROM sqlite_schema t, pragma_table_info(t.name) c"
                     " WHERE t.type = 'table' AND t.name GLOB 'stored_*' GROUP BY t.name LIMIT ?",
                     "i", (int64_t)MOST_TABLES);
    while (rsi_db_next(c->into, row)) {
        const char *name = rsi_text_at(row, 0), *marks = rsi_text_at(row, 2);
        rsi_phrase of_run = rsi_format("FROM %s WHERE %s = ?", name, rsi_text_at(row, 1));
        table *t = &c->tables[c->count++];
        t->select = rsi_db_query(c->from, rsi_format("SELECT * %s", of_run.text).text, "");
        t->erase = rsi_db_query(c->into, rsi_format("DELETE %s", of_run.text).text, "");
        t->insert =
            rsi_db_query(c->into, rsi_format("INSERT INTO %s VALUES (%s)", name, marks).text, "");
    }
}

static void finalize_tables(const copier *c)
{
    for (const table *t = c->tables; t < c->tables + c->count; t++) {
        sqlite3_finalize(t->select);
        sqlite3_finalize(t->insert);
        sqlite3_finalize(t->erase);
    }
}

static void copy_rows(const copier *c, const table *t, int64_t source, int64_t target)
{
    int result = sqlite3_bind_int64(t->select, 1, source);
    while (!c->into->problem->status && (result = sqlite3_step(t->select)) == SQLITE_ROW) {
        for (int i = 1; i < sqlite3_column_count(t->select); i++)
            if (sqlite3_bind_value(t->insert, i + 1, sqlite3_column_value(t->select, i)))
                rsi_db_failed(c->into);
        rsi_db_rerun(c->into, t->insert, "i", target);
    }
    if (result != SQLITE_DONE)
        rsi_db_failed(c->from);
    sqlite3_reset(t->select);
}

static void merge_run(const copier *c, sqlite3_stmt *run, rsi_merged *merged)
{
    enum { ID, UUID, ENDED, STEPS };
    int64_t known = rsi_db_integer(c->into, "SELECT id FROM stored_run WHERE uuid = ?", "s",
                                   rsi_text_at(run, UUID));
    merged->last =
        known ? known : rsi_db_integer(c->into, "SELECT max(id) FROM stored_run", "") + 1;
    if (known && !rsi_db_integer(c->into,
                                 "SELECT verdict = 'incomplete' AND (? OR steps < ?)"
                                 " FROM stored_run WHERE id = ?",
                                 "iii", (int64_t)sqlite3_column_int64(run, ENDED),
                                 (int64_t)sqlite3_column_int64(run, STEPS), known)) {
        merged->known++;
        return;
    }
    *(known ? &merged->updated : &merged->added) += 1;
    for (const table *t = c->tables; t < c->tables + c->count; t++) {
        if (known)
            rsi_db_rerun(c->into, t->erase, "i", known);
        copy_rows(c, t, sqlite3_column_int64(run, ID), merged->last);
    }
}

rsi_merged rsi_db_merge(rsi_db *into, rsi_db *from, int64_t only)
{
    copier c = {into, from};
    rsi_merged merged = {0};
    prepare_tables(&c);
    sqlite3_stmt *run = rsi_db_query(from,
                                     "SELECT id, uuid, verdict != 'incomplete', steps"
                                     " FROM stored_run WHERE ?1 IN (0, id) ORDER BY id",
                                     "i", only);
    while (rsi_db_next(from, run))
        merge_run(&c, run, &merged);
    finalize_tables(&c);
    return merged;
}

void rsi_db_erase_run(rsi_db *db, int64_t run)
{
    copier c = {db, db};
    if (rsi_db_begin(db))
        prepare_tables(&c);
    for (const table *t = c.tables; t < c.tables + c.count; t++)
        rsi_db_rerun(db, t->erase, "i", run);
    finalize_tables(&c);
    rsi_db_commit(db);
}
