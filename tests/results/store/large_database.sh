#!/bin/sh
# Builds two databases of over 5 million rows in FOLDER, and times the reading commands on them:
# many.db has 10,000 runs, and huge.db two runs of 100,000 steps that part at the last but one.
set -eu
[ $# -eq 2 ] || {
    echo "Usage: $0 RANKSIM FOLDER" >&2
    exit 2
}
ranksim=$(realpath "$1")
mkdir "$2"
cd "$2"

# Two real runs of this many steps, as the pattern.
seed() {
    for ranks in 2 4; do
        "$ranksim" run conv3d --shape 1x2x16x6x6 --ranks $ranks --steps "$2" --db "$1" >/dev/null
    done
}

# SQL that repeats a table's rows $2 times, with $4 in place of the column $3; n counts from 1.
repeat_rows() {
    columns=$(sqlite3 many.db "SELECT group_concat(CASE name WHEN '$3' THEN '$4'
        WHEN 'uuid' THEN 'uuid || n' ELSE name END) FROM pragma_table_info('$1')")
    echo "CREATE TEMP TABLE pattern AS SELECT * FROM $1;
        WITH RECURSIVE copies(n) AS (VALUES (1) UNION ALL SELECT n + 1 FROM copies WHERE n < $2)
        INSERT INTO $1 SELECT $columns FROM copies CROSS JOIN pattern; DROP TABLE pattern;"
}

seed many.db 16
{
    repeat_rows stored_run 4999 id 'id + 2 * n'
    for table in variant series scalar tensor error memory traffic; do
        repeat_rows stored_$table 4999 run 'run + 2 * n'
    done
} >many.sql
sqlite3 -bail many.db <many.sql

seed huge.db 1
{
    echo "UPDATE stored_tensor SET hash = series; UPDATE stored_scalar SET value = 1;"
    for table in scalar tensor error; do
        repeat_rows stored_$table 99999 step 'step + n'
    done
    echo "UPDATE stored_run SET steps = 100000;
        UPDATE stored_scalar SET value = 2 WHERE run = 2 AND step >= 99999;
        UPDATE stored_series SET hash = run WHERE variant = 'parallel';"
} | sqlite3 -bail huge.db

for db in many.db huge.db; do
    for command in runs 'runs --where ranks=2' show 'compare 1 1' 'compare 1 last' report; do
        printf '%-8s %-21s ' $db "$command"
        bash -c "TIMEFORMAT='%R s (%U user, %S system)'; time \"\$0\" $command --db $db >/dev/null" \
            "$ranksim" 2>&1 || true
    done
done
