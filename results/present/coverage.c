#include "coverage.h"

#include <inttypes.h>
#include <string.h>

#include "arithmetic.h"

static const char COMPARED[] =
    "SELECT sum(times * (kind = 'gradient')) AS gradients,"
    " sum(times * (kind = 'update')) AS updates, sum(times * (kind = 'weight')) AS weights,"
    " sum(times * (kind = 'other')) AS others, sum(times * (kind = 'assertion')) AS assertions,"
    " min(first_step) AS first_step, max(last_step) AS last_step"
    " FROM checks WHERE run = ? AND skipped IS NULL GROUP BY run";

static const char NOT_COMPARED[] =
    "SELECT kind, skipped AS reason, sum(times) AS times, count(*) AS tensors,"
    " (SELECT tensor FROM checks WHERE run = c.run AND kind = c.kind AND skipped = c.skipped"
    "  ORDER BY position) AS example, min(first_step) AS first_step, max(last_step) AS last_step"
    " FROM checks c WHERE run = ? AND skipped NOT NULL"
    " GROUP BY skipped, kind ORDER BY min(position)";

/* A fault such as drift or overflow has no share, whatever other pairs measured. It ranks first. */
static const char RANKED[] =
    "SELECT tensor, worst_step AS step, iif(failed AND NOT share > 1, NULL, rel_l2) AS rel_l2,"
    " iif(failed AND NOT share > 1, NULL, share) AS share_of_bound FROM checks"
    " WHERE run = ? AND failed = ? AND worst_step NOT NULL"
    " ORDER BY failed * worst_step, share_of_bound DESC NULLS FIRST, position LIMIT ?";

static json_t *compared_json(rsi_db *db, int64_t run)
{
    json_t *compared = rsi_json_row(db, rsi_db_query(db, COMPARED, "i", run));
    return compared ? compared : json_null();
}

void rsi_put_coverage(rsi_db *db, int64_t run, json_t *summary)
{
    enum { MOST_WRONG = 100 };
    json_t *compared = compared_json(db, run);
    bool known = json_is_object(compared);
    rsi_json_put(db, summary, "compared", compared);
    rsi_json_put(db, summary, "not_compared",
                 known ? rsi_json_rows(db, rsi_db_query(db, NOT_COMPARED, "i", run), false)
                       : json_null());
    rsi_json_put(db, summary, "wrong_tensors",
                 known ? rsi_json_rows(db,
                                       rsi_db_query(db, RANKED, "iii", run, (int64_t) true,
                                                    (int64_t)MOST_WRONG),
                                       false)
                       : json_null());
}

static rsi_phrase count_text(int64_t count, const char *kind)
{
    return rsi_counted(count, strcmp(kind, "other") == 0 ? "other value" : kind);
}

static rsi_phrase steps_text(const json_t *row)
{
    int64_t first = rsi_integer_in(row, "first_step"), last = rsi_integer_in(row, "last_step");
    if (last == 0)
        return rsi_format("before the first step");
    first = rsi_max(first, 1);
    return first == last ? rsi_format("at step %" PRId64, first)
                         : rsi_format("in steps %" PRId64 "-%" PRId64, first, last);
}

static void print_nothing_compared(rsi_db *db, FILE *out, int64_t run, int64_t assertions)
{
    bool called = rsi_db_integer(db, "SELECT count(*) FROM traffic WHERE run = ?", "i", run),
         recorded =
             rsi_db_integer(db, "SELECT count(*) FROM stored_series WHERE run = ?", "i", run),
         passed = rsi_db_integer(db, "SELECT verdict = 'pass' FROM runs WHERE id = ?", "i", run);
    if (!passed) {
        fputs("No value was compared.\n", out);
        return;
    }
    if (!called && !recorded && !assertions) {
        fputs("No rank communicated or recorded anything, so nothing was checked.\n", out);
        return;
    }
    rsi_phrase counted = count_text(assertions, "assertion");
    const char *checks[] = {called ? "the calls on the bus" : NULL,
                            recorded ? "the records' replicas" : NULL,
                            assertions ? counted.text : NULL};
    const char *before = "Checked: ";
    for (int i = 0; i < RSI_COUNT(checks); i++) {
        if (checks[i])
            fprintf(out, "%s%s", before, checks[i]);
        before = checks[i] ? ", " : before;
    }
    fputs("; but nothing was compared with a reference.\n", out);
}

static void print_compared(FILE *out, const json_t *compared)
{
    static const char *const kinds[][2] = {{"gradients", "gradient"},
                                           {"updates", "update"},
                                           {"weights", "weight"},
                                           {"others", "other"},
                                           {"assertions", "assertion"}};
    enum { ALWAYS_NAMED = 2 };
    fprintf(out, "Compared %s:", steps_text(compared).text);
    for (int i = 0; i < RSI_COUNT(kinds); i++) {
        int64_t count = rsi_integer_in(compared, kinds[i][0]);
        if (count)
            fprintf(out, "%s %s", i ? "," : "", count_text(count, kinds[i][1]).text);
        else if (i < ALWAYS_NAMED)
            fprintf(out, "%s no %s", i ? "," : "", kinds[i][1]);
    }
    fputs(".\n", out);
}

rsi_phrase rsi_coverage_in_brief(rsi_db *db, int64_t run)
{
    json_t *compared = compared_json(db, run);
    bool known = json_is_object(compared);
    int64_t gradients = rsi_integer_in(compared, "gradients"),
            updates = rsi_integer_in(compared, "updates"),
            others = rsi_integer_in(compared, "weights") + rsi_integer_in(compared, "others"),
            assertions = rsi_integer_in(compared, "assertions");
    json_decref(compared);
    if (!known)
        return (rsi_phrase){0};

    rsi_phrase brief =
        gradients + updates + others
            ? rsi_format("compared %s, %s, %s", count_text(gradients, "gradient").text,
                         count_text(updates, "update").text, count_text(others, "other").text)
            : rsi_format("nothing was compared");
    if (assertions)
        rsi_append(brief.text, sizeof brief.text, "; %s", count_text(assertions, "assertion").text);
    int64_t skipped = rsi_db_integer(
        db, "SELECT sum(times) FROM checks WHERE run = ? AND skipped != 'no-reference'", "i", run);
    if (skipped)
        rsi_append(brief.text, sizeof brief.text, "; %" PRId64 " not compared", skipped);
    return brief;
}

static const char *reason_text(const char *reason)
{
    static const char *const texts[][2] = {
        {"no-reference", "there is no reference"},
        {"no-rule", "no comparison names it"},
        {"one-sided", "only one variant has it, or updates it through an optimizer"},
        {"unplaced", "its parts do not make the reference's shape"},
        {"other-gradient", "the optimizers are given unlike gradients"},
        {"other-dtype", "the variants keep their weights in different dtypes"},
        {"undecided", "the runs have parted or overflowed"},
        {"not-held", "the update is too small for the weights' dtype to hold"},
        {"below-bound", "it is no larger than its bound"}};
    for (int i = 0; i < RSI_COUNT(texts); i++)
        if (strcmp(reason, texts[i][0]) == 0)
            return texts[i][1];
    return reason;
}

static void print_not_compared(FILE *out, const json_t *row)
{
    int64_t more = rsi_integer_in(row, "tensors") - 1;
    fprintf(out, "Not compared %s: %s (", steps_text(row).text,
            count_text(rsi_integer_in(row, "times"), rsi_text_in(row, "kind")).text);
    rsi_print_text(out, rsi_text_in(row, "example"), NULL);
    if (more)
        fprintf(out, " and %" PRId64 " more", more);
    fprintf(out, "), since %s.\n", reason_text(rsi_text_in(row, "reason")));
}

void rsi_print_coverage(rsi_db *db, FILE *out, int64_t run)
{
    json_t *summary = json_object(), *row;
    rsi_put_coverage(db, run, summary);
    const json_t *compared = json_object_get(summary, "compared");
    if (!json_is_object(compared))
        fputs(db->problem->status ? "" : "What this run compared was not stored.\n", out);
    else if (json_is_null(json_object_get(compared, "last_step")))
        print_nothing_compared(db, out, run, rsi_integer_in(compared, "assertions"));
    else
        print_compared(out, compared);
    size_t i;
    json_array_foreach (json_object_get(summary, "not_compared"), i, row)
        if (strcmp(rsi_text_in(row, "reason"), "no-reference") != 0)
            print_not_compared(out, row);
    json_decref(summary);
}

/* As many names as fit a line or two, and the count of the others. A follower is handed the
 * weights, so those are right whatever their update was, and the update speaks for them. */
static void print_right_tensors(rsi_db *db, FILE *out, int64_t run, int64_t most)
{
    int64_t count = 0;
    sqlite3_stmt *row = rsi_db_query(db,
                                     "SELECT tensor FROM checks WHERE run = ? AND skipped IS NULL"
                                     " AND NOT failed AND tensor NOT NULL AND tensor || '.update'"
                                     " NOT IN (SELECT tensor FROM checks WHERE run = ?1"
                                     "  AND kind = 'update')"
                                     " ORDER BY kind != 'gradient', kind != 'other', position",
                                     "i", run);
    for (; rsi_db_next(db, row); count++) {
        if (count >= most)
            continue;
        fputs(count ? ", " : "\nRight: ", out);
        rsi_print_text(out, rsi_text_at(row, 0), NULL);
    }
    if (count > most)
        fprintf(out, " and %" PRId64 " more", count - most);
    fputs(count ? ".\n" : "", out);
}

bool rsi_print_checks(rsi_db *db, rsi_screen screen, int64_t run, int64_t most)
{
    int64_t wrong = rsi_db_integer(db, "SELECT sum(failed) FROM checks WHERE run = ?", "i", run);
    rsi_phrase title =
        wrong > most ? rsi_format("Wrong tensors: the first %" PRId64 " of %" PRId64, most, wrong)
                     : rsi_format("%s tensors", wrong ? "Wrong" : "Worst");
    int64_t rows = rsi_print_table(db, screen,
                                   rsi_db_query(db, RANKED, "iii", run, (int64_t)(wrong > 0), most),
                                   RSI_AS_TEXT, title.text);
    if (wrong)
        print_right_tensors(db, screen.out, run, most);
    return rows > 0;
}
