/* The stored tables and the views over them. The views are the interface (docs/results.md); the
 * tables may change from version to version. A released migration is never edited: add another.
 * Every table's first column is its run's id, which is all that merge.c knows of them.
 * A migration only creates tables and views, so that a reader can make them as temporary ones. */
#include "arithmetic.h"
#include "database.h"

const char *const rsi_migrations[] = {
    "CREATE TABLE stored_run ("
    " id INTEGER PRIMARY KEY, uuid TEXT NOT NULL UNIQUE, scenario TEXT NOT NULL,"
    " mode TEXT NOT NULL, verdict TEXT NOT NULL, finding TEXT, tag TEXT, options TEXT NOT NULL,"
    " command TEXT NOT NULL, digest TEXT, started_at TEXT NOT NULL, seconds REAL NOT NULL,"
    " steps INTEGER NOT NULL, version TEXT NOT NULL, build TEXT NOT NULL, blas TEXT,"
    " cpu TEXT NOT NULL, inputs TEXT, note TEXT);\n"
    "CREATE INDEX run_by_tag ON stored_run (tag);\n"

    "CREATE TABLE stored_variant ("
    " run INTEGER, position INTEGER, name TEXT NOT NULL, ranks INTEGER NOT NULL,"
    " dtype TEXT, PRIMARY KEY (run, position)) WITHOUT ROWID;\n"

    /* A name in a variant, with a hash of all its steps; or its error against another variant, with
     * that error's worst step. */
    "CREATE TABLE stored_series ("
    " run INTEGER, id INTEGER, variant TEXT NOT NULL, name TEXT NOT NULL, against TEXT,"
    " dtype TEXT, shape TEXT, hash INTEGER, worst_step INTEGER, max_abs REAL, rel_l2 REAL,"
    " share REAL, mean_abs REAL, mean_bound REAL, PRIMARY KEY (run, id)) WITHOUT ROWID;\n"

    "CREATE TABLE stored_scalar ("
    " run INTEGER, series INTEGER, step INTEGER, value REAL,"
    " PRIMARY KEY (run, series, step)) WITHOUT ROWID;\n"

    "CREATE TABLE stored_tensor ("
    " run INTEGER, series INTEGER, step INTEGER, hash INTEGER NOT NULL, l2 REAL,"
    " nonfinite INTEGER NOT NULL, PRIMARY KEY (run, series, step)) WITHOUT ROWID;\n"

    "CREATE TABLE stored_error ("
    " run INTEGER, series INTEGER, step INTEGER, max_abs REAL, rel_l2 REAL,"
    " PRIMARY KEY (run, series, step)) WITHOUT ROWID;\n"

    "CREATE TABLE stored_finding ("
    " run INTEGER, position INTEGER, severity TEXT NOT NULL, class TEXT NOT NULL, variant TEXT,"
    " step INTEGER, tensor TEXT, message TEXT NOT NULL,"
    " PRIMARY KEY (run, position)) WITHOUT ROWID;\n"

    "CREATE TABLE stored_traffic ("
    " run INTEGER, variant TEXT, rank INTEGER, group_name TEXT, kind TEXT, calls INTEGER NOT NULL,"
    " bytes INTEGER NOT NULL, wire_bytes INTEGER NOT NULL,"
    " PRIMARY KEY (run, variant, rank, group_name, kind)) WITHOUT ROWID;\n"

    "CREATE TABLE stored_memory ("
    " run INTEGER, variant TEXT, rank INTEGER, parameters INTEGER, gradients INTEGER,"
    " optimizer INTEGER, activations INTEGER, total INTEGER,"
    " PRIMARY KEY (run, variant, rank)) WITHOUT ROWID;\n"

    "CREATE TABLE stored_event ("
    " run INTEGER, position INTEGER, variant TEXT NOT NULL, rank INTEGER NOT NULL,"
    " step INTEGER NOT NULL, type TEXT NOT NULL, name TEXT NOT NULL, group_name TEXT, label TEXT,"
    " bytes INTEGER, begins REAL NOT NULL, ends REAL NOT NULL,"
    " PRIMARY KEY (run, position)) WITHOUT ROWID;\n"

    "CREATE VIEW runs AS SELECT id, uuid, scenario, mode, verdict, finding, tag, options, command,"
    " digest, started_at, seconds, steps, version, build, blas, cpu, inputs, note"
    " FROM stored_run;\n"

    /* The twins that verify adds have an @ in their names. */
    "CREATE VIEW variants AS SELECT run, position, name AS variant, ranks, dtype, position ="
    " (SELECT max(position) FROM stored_variant WHERE run = v.run AND instr(name, '@') = 0)"
    " AS under_test FROM stored_variant v;\n"

    /* CROSS JOIN keeps the small table outermost. SQLite stores NaN as NULL. */
    "CREATE VIEW scalars AS SELECT s.run, s.variant, v.step, s.name, v.value,"
    " v.value IS NULL AS is_nan FROM stored_series s"
    " CROSS JOIN stored_scalar v ON v.run = s.run AND v.series = s.id;\n"

    "CREATE VIEW losses AS SELECT run, variant, step, value AS loss FROM scalars"
    " WHERE name = 'loss';\n"

    "CREATE VIEW tensors AS SELECT s.run, s.variant, t.step, s.name AS tensor, s.dtype, s.shape,"
    " printf('%016x', t.hash) AS hash, t.l2, t.nonfinite, s.id AS position FROM stored_series s"
    " CROSS JOIN stored_tensor t ON t.run = s.run AND t.series = s.id;\n"

    "CREATE VIEW errors AS SELECT s.run, e.step, s.name AS tensor, s.variant, s.against, e.max_abs,"
    " e.rel_l2 FROM stored_series s"
    " CROSS JOIN stored_error e ON e.run = s.run AND e.series = s.id;\n"

    "CREATE VIEW worst_errors AS SELECT run, name AS tensor, variant, against, worst_step AS step,"
    " max_abs, rel_l2, share, mean_abs, mean_bound FROM stored_series WHERE against IS NOT NULL;\n"

    "CREATE VIEW findings AS SELECT run, position, severity, class, variant, step, tensor, message"
    " FROM stored_finding;\n"

    "CREATE VIEW traffic AS SELECT run, variant, rank, group_name, kind, calls, bytes, wire_bytes"
    " FROM stored_traffic;\n"

    "CREATE VIEW memory AS SELECT run, variant, rank, parameters, gradients, optimizer,"
    " activations, total FROM stored_memory;\n"

    "CREATE VIEW events AS SELECT run, position, variant, rank, step, type, name, group_name,"
    " label, bytes, begins, ends FROM stored_event;\n",

    /* Format 2. The bytes of an rsi_projection for each row of stored_tensor from then on. */
    "CREATE TABLE stored_projection ("
    " run INTEGER, series INTEGER, step INTEGER, projection BLOB NOT NULL,"
    " PRIMARY KEY (run, series, step)) WITHOUT ROWID;\n"

    /* Of a row of stored_error that had a bound. */
    "CREATE TABLE stored_share ("
    " run INTEGER, series INTEGER, step INTEGER, share REAL NOT NULL,"
    " PRIMARY KEY (run, series, step)) WITHOUT ROWID;\n"

    /* Of a row of stored_event that is a message or ran on a GPU. */
    "CREATE TABLE stored_route ("
    " run INTEGER, position INTEGER, peer INTEGER, stream INTEGER,"
    " PRIMARY KEY (run, position)) WITHOUT ROWID;\n"

    /* The lines of a script that a finding names. */
    "CREATE TABLE stored_source ("
    " run INTEGER, finding INTEGER, position INTEGER, place TEXT NOT NULL, line TEXT NOT NULL,"
    " PRIMARY KEY (run, finding, position)) WITHOUT ROWID;\n"

    /* For each name, the steps that were compared, and those skipped for each reason. */
    "CREATE TABLE stored_check ("
    " run INTEGER, position INTEGER, tensor TEXT, kind TEXT NOT NULL, skipped TEXT,"
    " times INTEGER NOT NULL, first_step INTEGER, last_step INTEGER, worst_step INTEGER,"
    " rel_l2 REAL, share REAL, failed INTEGER NOT NULL,"
    " PRIMARY KEY (run, position)) WITHOUT ROWID;\n"

    "CREATE VIEW checks AS SELECT run, position, tensor, kind, skipped, times, first_step,"
    " last_step, worst_step, rel_l2, share, failed FROM stored_check;\n",
};

const int rsi_schema_version = RSI_COUNT(rsi_migrations);
