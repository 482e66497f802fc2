/* What a batch prints after its last case. */
#include <inttypes.h>

#include "batch.h"
#include "coverage.h"

#define COSTS ", memory_bytes, sent_bytes"

static sqlite3_stmt *query_cases(rsi_batch *batch, const char *first, const char *rest)
{
    char *sql = sqlite3_mprintf("SELECT %s, verdict, finding, run, seconds, loss, worst_rel_l2%s"
                                " FROM cases ORDER BY position",
                                first, rest);
    if (!sql)
        rsi_out_of_memory(batch->results.problem);
    sqlite3_stmt *rows = rsi_db_query(&batch->results, sql, "");
    sqlite3_free(sql);
    return rows;
}

static int64_t unfinished(const rsi_batch *batch)
{
    return batch->total - batch->passed - batch->failed - batch->skipped;
}

static void print_json(rsi_batch *batch)
{
    rsi_db *db = &batch->results;
    const char *verdict = batch->failed ? "fail" : unfinished(batch) ? "interrupted" : "pass";
    json_t *all =
        rsi_json_row(db, rsi_db_query(db,
                                      "SELECT ? AS verdict, ? AS passed, ? AS failed, ? AS skipped,"
                                      " ? AS unfinished",
                                      "siiii", verdict, batch->passed, batch->failed,
                                      batch->skipped, unfinished(batch)));
    sqlite3_stmt *rows = query_cases(batch, "name, scenario, options",
                                     ", digest, message, command, smallest, smallest_run" COSTS);
    json_t *cases = rsi_json_rows(db, rows, false), *each;
    size_t i;
    json_array_foreach (cases, i, each)
        rsi_put_coverage(&batch->cli->db, rsi_integer_in(each, "run"), each);
    rsi_json_put(db, all, "cases", cases);
    rsi_print_json(db, stdout, all);
}

static void print_tables(rsi_batch *batch)
{
    rsi_db *db = &batch->results;
    if (batch->columns)
        rsi_print_table(db, batch->log, query_cases(batch, batch->columns, COSTS), RSI_AS_TEXT,
                        "Results");
    else if (!rsi_db_integer(db, "SELECT count(smallest) FROM cases", ""))
        rsi_print_table(db, batch->log,
                        rsi_db_query(db,
                                     "SELECT run, finding, command FROM cases"
                                     " WHERE verdict IN ('fail', 'error')",
                                     ""),
                        RSI_AS_TEXT, "Failures");

    sqlite3_stmt *row = rsi_db_query(db,
                                     "SELECT 'Smallest command that fails with \"' || finding ||"
                                     " '\"' || ifnull(' (run ' || smallest_run || ')', ''),"
                                     " smallest FROM cases WHERE smallest NOT NULL",
                                     "");
    while (rsi_db_next(db, row)) {
        fputc('\n', stdout);
        rsi_print_styled(batch->log, RSI_BOLD, rsi_text_at(row, 0));
        fputs("\n  ", stdout);
        rsi_print_text(stdout, rsi_text_at(row, 1), NULL);
        fputc('\n', stdout);
    }
    fputc('\n', stdout);
}

void rsi_print_closing(rsi_batch *batch)
{
    if (batch->format == RSI_AS_JSON)
        print_json(batch);
    else if (batch->format == RSI_AS_CSV)
        rsi_print_table(&batch->results, batch->cli->host.screen,
                        query_cases(batch, batch->columns ? batch->columns : "name",
                                    ", digest, message, command, smallest, compared" COSTS),
                        RSI_AS_CSV, NULL);
    else
        print_tables(batch);
    if (batch->cli->problem.status)
        return;

    FILE *out = batch->log.out;
    fprintf(out, "%" PRId64 " passed, %" PRId64 " failed", batch->passed, batch->failed);
    if (batch->skipped)
        fprintf(out, ", %" PRId64 " skipped", batch->skipped);
    if (unfinished(batch))
        fprintf(out, "; interrupted with %" PRId64 " to go", unfinished(batch));
    fputc('\n', out);
}
