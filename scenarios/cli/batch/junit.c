/* A batch's cases as JUnit XML, which CI servers read. Each has the command that repeats it. */
#include <string.h>

#include "batch.h"

/* XML has no way to write control characters, U+FFFE, U+FFFF or bytes that are not UTF-8. */
static void print_escaped(FILE *out, const char *text, rsi_problem *problem)
{
    json_t *utf8 = rsi_json_text(text);
    if (!utf8)
        rsi_out_of_memory(problem);
    for (const char *c = json_string_value(utf8); c && *c; c++) {
        bool noncharacter =
            strncmp(c, "\xEF\xBF\xBE", 3) == 0 || strncmp(c, "\xEF\xBF\xBF", 3) == 0;
        if (strchr("<>&\"\t\r\n", *c))
            fprintf(out, "&#%d;", *c);
        else
            fputc(noncharacter || (unsigned char)*c < ' ' ? '?' : *c, out);
        c += noncharacter ? 2 : 0;
    }
    json_decref(utf8);
}

/* Prints `pattern` with the row's next column for each '@'. */
static void fill_in(FILE *out, const char *pattern, sqlite3_stmt *row, int column,
                    rsi_problem *problem)
{
    for (const char *c = pattern; *c; c++) {
        if (*c == '@')
            print_escaped(out, rsi_text_at(row, column++), problem);
        else
            fputc(*c, out);
    }
}

static void print_cases(FILE *out, rsi_db *db)
{
    enum { OPENING = 0, PROBLEM = 3, OUTPUT = 6 };
    sqlite3_stmt *row = rsi_db_query(
        db,
        "SELECT scenario, name, printf('%.3f', seconds),"
        " CASE verdict WHEN 'pass' THEN NULL WHEN 'fail' THEN 'failure'"
        "  WHEN 'skipped' THEN 'skipped' ELSE 'error' END,"
        " ifnull(finding || ': ', '') || ifnull(message, verdict),"
        " ifnull(message || char(10), '') || ifnull(smallest, command),"
        " command || ifnull(char(10) || 'run ' || run, '') || ifnull(': ' || compared, '')"
        " FROM cases ORDER BY position",
        "");
    while (rsi_db_next(db, row)) {
        fill_in(out, "    <testcase classname=\"@\" name=\"@\" time=\"@\">\n", row, OPENING,
                db->problem);
        if (*rsi_text_at(row, PROBLEM)) {
            fill_in(out, "      <@ message=\"@\">@", row, PROBLEM, db->problem);
            fill_in(out, "</@>\n", row, PROBLEM, db->problem);
        }
        fill_in(out, "      <system-out>@</system-out>\n    </testcase>\n", row, OUTPUT,
                db->problem);
    }
}

void rsi_write_junit(rsi_batch *batch, const char *path)
{
    rsi_db *db = &batch->results;
    rsi_output file;
    fflush(stdout); /* the path may be standard output too */
    if (!rsi_output_open(&file, path, db->problem))
        return;
    sqlite3_stmt *totals =
        rsi_db_query(db,
                     "SELECT ? || ' ' || ?, count(*), count(*) FILTER (WHERE verdict = 'fail'),"
                     " count(*) FILTER (WHERE verdict IN ('error', 'interrupted')),"
                     " count(*) FILTER (WHERE verdict = 'skipped'),"
                     " printf('%.3f', total(seconds)) FROM cases",
                     "ss", batch->cli->host.program, batch->cli->command->name);
    while (rsi_db_next(db, totals))
        fill_in(file.out,
                "<?xml version=\"1.0\" encoding=\"UTF-8\"?>\n<testsuites>\n  <testsuite name=\"@\""
                " tests=\"@\" failures=\"@\" errors=\"@\" skipped=\"@\" time=\"@\">\n",
                totals, 0, db->problem);
    print_cases(file.out, db);
    fputs("  </testsuite>\n</testsuites>\n", file.out);
    rsi_output_close(&file, db->problem);
}
