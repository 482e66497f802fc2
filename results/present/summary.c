#include "summary.h"

#include <inttypes.h>
#include <string.h>

#include "arithmetic.h"
#include "coverage.h"

#define FINDINGS_WITH(more)                                                                        \
    "SELECT severity, class, variant, step, tensor, message" more " FROM findings"                 \
    " WHERE run = ? ORDER BY severity = 'note', severity, position"

static const char FINDINGS[] = FINDINGS_WITH(""), PLACED_FINDINGS[] = FINDINGS_WITH(", position");

static const char SOURCES[] =
    "SELECT place, line FROM stored_source WHERE run = ? AND finding = ? ORDER BY position";

static const char LOSSES[] =
    "SELECT s.variant,"
    " (SELECT ifnull(value, 'NaN') FROM stored_scalar WHERE run = s.run AND series = s.id"
    "  ORDER BY step LIMIT 1) AS first,"
    " (SELECT ifnull(value, 'NaN') FROM stored_scalar WHERE run = s.run AND series = s.id"
    "  ORDER BY step DESC LIMIT 1) AS last,"
    " e.mean_abs AS mean_gap, e.against, e.mean_bound AS bound"
    " FROM stored_series s LEFT JOIN stored_series e ON e.run = s.run AND e.name = s.name"
    "  AND e.variant = s.variant AND e.against IS NOT NULL"
    " WHERE s.run = ? AND s.name = 'loss' AND s.shape = '[]' ORDER BY s.id, e.id";

static const char ERRORS[] =
    "SELECT tensor, variant, against, step, ifnull(max_abs, 'NaN') AS max_abs,"
    " ifnull(rel_l2, 'NaN') AS rel_l2, share AS share_of_bound"
    " FROM worst_errors WHERE run = ?"
    " ORDER BY rel_l2 = 'NaN' DESC, iif(tensor GLOB '*.output', NULL, share) DESC, 6 DESC LIMIT ?";

static const char MEMORY[] =
    "SELECT variant, count(*) AS ranks, max(parameters) AS parameters_bytes,"
    " max(gradients) AS gradients_bytes, max(optimizer) AS optimizer_bytes,"
    " max(activations) AS activations_bytes, max(total) AS total_bytes FROM memory m WHERE run = ?1"
    " GROUP BY variant"
    " ORDER BY (SELECT position FROM variants WHERE run = ?1 AND variant = m.variant)";

/* Ranks with equal peaks share a line. */
static const char MEMORY_BY_RANK[] =
    "SELECT variant, CASE WHEN count(*) = 1 THEN '' || min(rank)"
    "  WHEN count(*) = max(rank) - min(rank) + 1 THEN min(rank) || '-' || max(rank)"
    "  WHEN count(*) <= 4 THEN group_concat(rank)"
    "  ELSE min(rank) || ' and ' || (count(*) - 1) || ' more' END AS ranks,"
    " parameters AS parameters_bytes, gradients AS gradients_bytes, optimizer AS optimizer_bytes,"
    " activations AS activations_bytes, total AS total_bytes FROM memory m WHERE run = ?1"
    " GROUP BY variant, parameters, gradients, optimizer, activations, total"
    " ORDER BY (SELECT position FROM variants WHERE run = ?1 AND variant = m.variant),"
    " total DESC, min(rank) LIMIT 16";

static const char TRAFFIC[] =
    "SELECT variant, group_name AS \"group\", kind, count(*) AS ranks, max(calls) AS calls,"
    " max(bytes) AS payload_bytes, max(wire_bytes) AS sent_bytes FROM traffic WHERE run = ?"
    " GROUP BY variant, group_name, kind ORDER BY variant, max(wire_bytes) DESC LIMIT 32";

static const char *conclusion_of(const char *verdict, const char *finding)
{
    static const char *const of_the_bus[] = {"hang",     "mismatch", "race",
                                             "unwaited", "order",    "call-site",
                                             "tag",      "timeout",  "dropped-nan"};
    if (strcmp(verdict, "fail") != 0)
        return strcmp(verdict, "pass") == 0 ? "equivalent up to rounding" : "undecided";
    for (int i = 0; i < RSI_COUNT(of_the_bus); i++)
        if (strcmp(finding, of_the_bus[i]) == 0)
            return "a bus finding";
    if (strcmp(finding, "empty") == 0 || strcmp(finding, "undecided") == 0 ||
        strcmp(finding, "unwatched") == 0)
        return "undecided";
    return strcmp(finding, "precision") == 0 ? "right but losing precision" : "wrong";
}

bool rsi_is_of_script(const json_t *facts)
{
    const char *mode = rsi_text_in(facts, "mode");
    return strcmp(mode, "torchrun") == 0 || strcmp(mode, "exec") == 0;
}

/* Whether the noise judge judged the run. */
static bool was_verified(const json_t *facts)
{
    const json_t *options = json_object_get(facts, "options");
    if (rsi_is_of_script(facts))
        return json_is_true(json_object_get(options, "reference")) ||
               json_is_true(json_object_get(options, "verify"));
    return strcmp(rsi_text_in(facts, "mode"), "verify") == 0;
}

json_t *rsi_run_json(rsi_db *db, int64_t run)
{
    json_t *facts =
        rsi_json_row(db, rsi_db_query(db, "SELECT id AS run, * FROM runs WHERE id = ?", "i", run));
    json_object_del(facts, "id");
    if (was_verified(facts))
        rsi_json_put(db, facts, "conclusion",
                     json_string(conclusion_of(rsi_text_in(facts, "verdict"),
                                               rsi_text_in(facts, "finding"))));
    return facts;
}

/* Nothing if `text` is empty. */
static void print_between(FILE *out, const char *before, const char *text, const char *after)
{
    if (!*text)
        return;
    fputs(before, out);
    rsi_print_text(out, text, *after == '\n' ? "" : NULL);
    fputs(after, out);
}

static void print_headline(rsi_screen screen, const json_t *facts)
{
    FILE *out = screen.out;
    const char *verdict = rsi_text_in(facts, "verdict");
    bool is_unfinished = strcmp(verdict, "interrupted") == 0 || strcmp(verdict, "incomplete") == 0;
    rsi_style style = strcmp(verdict, "pass") == 0 ? RSI_GREEN
                      : is_unfinished              ? RSI_YELLOW
                                                   : RSI_RED;
    rsi_print_in_capitals(screen, style, verdict);
    fputs("  ", out);
    rsi_print_styled(screen, RSI_BOLD, rsi_text_in(facts, "scenario"));
    print_between(out, ": ", rsi_text_in(facts, "conclusion"), "");

    const json_t *options = json_object_get(facts, "options");
    int64_t ranks = rsi_integer_in(options, "ranks"), steps = rsi_integer_in(facts, "steps");
    fprintf(out, "\nrun %" PRId64, rsi_integer_in(facts, "run"));
    print_between(out, " (", rsi_text_in(facts, "tag"), ")");
    fprintf(out, ", %s", rsi_counted(ranks, "rank").text);
    print_between(out, ", ", rsi_text_in(options, "dtype"), "");
    if (steps || json_object_get(options, "steps")) /* a PyTorch script need not have steps */
        fprintf(out, ", %s", rsi_counted(steps, "step").text);
    fprintf(out, ", %.2f s", json_number_value(json_object_get(facts, "seconds")));
    print_between(out, ", digest ", rsi_text_in(facts, "digest"), "");
    fputc('\n', out);
    print_between(out, "", rsi_text_in(facts, "note"), "\n");
}

static void print_origin(FILE *out, const json_t *facts)
{
    print_between(out, "", rsi_text_in(facts, "command"), "\n");
    print_between(out, "", rsi_text_in(facts, "started_at"), ", ");
    print_between(out, "ranksim ", rsi_text_in(facts, "version"), " ");
    print_between(out, "(build ", rsi_text_in(facts, "build"), "), ");
    print_between(out, "", rsi_text_in(facts, "blas"), ", ");
    print_between(out, "", rsi_text_in(facts, "cpu"), "\n");
}

static void print_sources(rsi_db *db, FILE *out, int64_t run, int64_t finding)
{
    for (sqlite3_stmt *row = rsi_db_query(db, SOURCES, "ii", run, finding); rsi_db_next(db, row);) {
        print_between(out, "    ", rsi_text_at(row, 0), " | ");
        print_between(out, "", rsi_text_at(row, 1), "\n");
    }
}

static void print_findings(rsi_db *db, rsi_screen screen, int64_t run, bool whole)
{
    enum { SEVERITY, CLASS, VARIANT, STEP, TENSOR, MESSAGE, POSITION };
    int errors = 0, most_errors = whole ? INT32_MAX : 3;
    sqlite3_stmt *row = rsi_db_query(db, PLACED_FINDINGS, "i", run);
    while (rsi_db_next(db, row)) {
        const char *severity = rsi_text_at(row, SEVERITY);
        bool certain = strcmp(severity, "error") == 0;
        rsi_style style = certain ? RSI_RED : strcmp(severity, "note") ? RSI_YELLOW : RSI_BOLD;
        if (certain && ++errors > most_errors && *rsi_text_at(row, TENSOR))
            continue;
        rsi_phrase heading = rsi_format("%s%s%s", certain ? "" : severity, certain ? "" : ": ",
                                        rsi_text_at(row, CLASS));
        if (*rsi_text_at(row, VARIANT))
            rsi_append(heading.text, sizeof heading.text, " in %s", rsi_text_at(row, VARIANT));
        if (sqlite3_column_type(row, STEP) != SQLITE_NULL && sqlite3_column_int64(row, STEP) == 0)
            rsi_append(heading.text, sizeof heading.text, ", before the first step");
        else if (*rsi_text_at(row, STEP))
            rsi_append(heading.text, sizeof heading.text, ", step %s", rsi_text_at(row, STEP));
        fputc('\n', screen.out);
        rsi_print_styled(screen, style, heading.text);
        fputs("\n  ", screen.out);
        rsi_print_text(screen.out, rsi_text_at(row, MESSAGE), "  ");
        fputc('\n', screen.out);
        if (whole)
            print_sources(db, screen.out, run, sqlite3_column_int64(row, POSITION));
    }
    if (errors > most_errors)
        fprintf(screen.out, "\n`show %" PRId64 "` lists the findings that follow these.\n", run);
}

void rsi_print_summary(rsi_db *db, rsi_screen screen, int64_t run, bool whole)
{
    json_t *facts = rsi_run_json(db, run);
    if (!facts)
        return;
    print_headline(screen, facts);
    /* A restart's note says what was compared. */
    if (strcmp(rsi_text_in(facts, "verdict"), "incomplete") != 0 &&
        !rsi_integer_in(json_object_get(facts, "options"), "restart-at"))
        rsi_print_coverage(db, screen.out, run);
    if (whole)
        print_origin(screen.out, facts);
    bool failed_verify = was_verified(facts) && strcmp(rsi_text_in(facts, "verdict"), "fail") == 0;
    json_decref(facts);
    print_findings(db, screen, run, whole);
    /* A failed verify has said where the trouble starts; its consequences would only distract. */
    int64_t most = whole ? 10 : 5;
    if (!whole && failed_verify) {
        if (rsi_db_integer(db, "SELECT sum(failed) FROM checks WHERE run = ?", "i", run))
            rsi_print_checks(db, screen, run, most);
        return;
    }
    rsi_print_table(db, screen, rsi_db_query(db, LOSSES, "i", run), RSI_AS_TEXT, "Loss");
    if (whole)
        rsi_plot_loss(db, screen, run);
    if (!rsi_print_checks(db, screen, run, most))
        rsi_print_table(db, screen, rsi_db_query(db, ERRORS, "ii", run, most), RSI_AS_TEXT,
                        "Worst tensors");
    if (!whole)
        return;
    rsi_print_table(db, screen, rsi_db_query(db, MEMORY_BY_RANK, "i", run), RSI_AS_TEXT,
                    "Peak memory of a rank");
    rsi_print_table(db, screen, rsi_db_query(db, TRAFFIC, "i", run), RSI_AS_TEXT,
                    "Traffic of the busiest rank");
}

json_t *rsi_findings_with_sources(rsi_db *db, int64_t run)
{
    json_t *findings = rsi_json_rows(db, rsi_db_query(db, PLACED_FINDINGS, "i", run), false), *each;
    size_t i;
    json_array_foreach (findings, i, each) {
        sqlite3_stmt *rows = rsi_db_query(db, SOURCES, "ii", run, rsi_integer_in(each, "position"));
        rsi_json_put(db, each, "sources", rsi_json_rows(db, rows, false));
    }
    return findings;
}

json_t *rsi_summary_json(rsi_db *db, int64_t run)
{
    json_t *summary = rsi_run_json(db, run);
    const char *const sections[][2] = {
        {"findings", FINDINGS}, {"losses", LOSSES}, {"memory", MEMORY}, {"traffic", TRAFFIC}};
    for (int i = 0; i < RSI_COUNT(sections); i++)
        rsi_json_put(db, summary, sections[i][0],
                     rsi_json_rows(db, rsi_db_query(db, sections[i][1], "i", run), false));
    rsi_json_put(db, summary, "worst_errors",
                 rsi_json_rows(db, rsi_db_query(db, ERRORS, "ii", run, (int64_t)10), false));
    rsi_put_coverage(db, run, summary);
    return summary;
}
