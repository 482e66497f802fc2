/* The loss curves of a run, as characters. */
#include <math.h>

#include "summary.h"

enum { WIDTH = 64, HEIGHT = 10, MOST_CURVES = 4 };

/* Rows of (first step, mean) for at most WIDTH slices of a series. Each slice is looked up by key
 * and only its first 256 steps are read, which is enough to smooth a curve, so any number of steps
 * takes the same time. */
static sqlite3_stmt *query_curve(rsi_db *db, int64_t run, int64_t series)
{
    return rsi_db_query(
        db,
        "WITH RECURSIVE span(first, last) AS (SELECT"
        "  (SELECT min(step) FROM stored_scalar WHERE run = ?1 AND series = ?2),"
        "  (SELECT max(step) FROM stored_scalar WHERE run = ?1 AND series = ?2)),"
        " slice(start, length, last) AS (SELECT first, (last - first) / ?3 + 1, last FROM span"
        "  UNION ALL SELECT start + length, length, last FROM slice WHERE start + length <= last)"
        " SELECT start, avg(value) FROM slice CROSS JOIN stored_scalar"
        " WHERE run = ?1 AND series = ?2 AND step >= start AND step < start + min(length, 256)"
        "  AND abs(value) < 1e300 GROUP BY start",
        "iii", run, series, (int64_t)WIDTH);
}

typedef struct {
    rsi_phrase name;
    int count;
    double steps[WIDTH], values[WIDTH];
} curve;

typedef struct {
    curve curves[MOST_CURVES];
    int count;
    double low, high, first, last;
} chart;

static void read_chart(rsi_db *db, int64_t run, chart *c)
{
    *c = (chart){.low = INFINITY, .high = -INFINITY, .first = INFINITY, .last = -INFINITY};
    sqlite3_stmt *series =
        rsi_db_query(db,
                     "SELECT id, variant FROM stored_series WHERE run = ? AND name = 'loss'"
                     " AND shape = '[]' ORDER BY id LIMIT ?",
                     "ii", run, (int64_t)MOST_CURVES);
    while (rsi_db_next(db, series)) {
        curve *line = &c->curves[c->count++];
        line->name = rsi_format("%s", rsi_text_at(series, 1));
        sqlite3_stmt *point = query_curve(db, run, sqlite3_column_int64(series, 0));
        for (; rsi_db_next(db, point); line->count++) {
            double step = sqlite3_column_double(point, 0);
            double value = sqlite3_column_double(point, 1);
            line->steps[line->count] = step;
            line->values[line->count] = value;
            c->low = fmin(c->low, value), c->high = fmax(c->high, value);
            c->first = fmin(c->first, step), c->last = fmax(c->last, step);
        }
    }
}

void rsi_plot_loss(rsi_db *db, rsi_screen screen, int64_t run)
{
    static const char marks[MOST_CURVES] = {'o', 'x', '+', '#'};
    chart c;
    read_chart(db, run, &c);
    if (!(c.last > c.first))
        return;
    char cells[HEIGHT][WIDTH + 1] = {{0}};
    for (int i = 0; i < c.count; i++) {
        const curve *line = &c.curves[i];
        for (int point = 0; point < line->count; point++) {
            long x = lround((line->steps[point] - c.first) / (c.last - c.first) * (WIDTH - 1));
            long y = c.high > c.low
                         ? lround((c.high - line->values[point]) / (c.high - c.low) * (HEIGHT - 1))
                         : 0;
            for (long left = 0; left < x; left++)
                cells[y][left] = (char)(cells[y][left] ? cells[y][left] : ' ');
            cells[y][x] = (char)(cells[y][x] > ' ' ? '*' : marks[i]);
        }
    }
    fputc('\n', screen.out);
    for (int y = 0; y < HEIGHT; y++)
        fprintf(screen.out, "%11s |%s\n",
                y == 0 || y == HEIGHT - 1 ? rsi_format("%.4g", y == 0 ? c.high : c.low).text : "",
                cells[y]);
    fprintf(screen.out, "%13s%-*.0f%8.0f\n%13s", "", WIDTH - 8, c.first, c.last, "");
    for (int i = 0; i < c.count; i++)
        rsi_print_text(screen.out, rsi_format("%c %s  ", marks[i], c.curves[i].name.text).text,
                       NULL);
    fputs(c.count > 1 ? "* where they meet\n" : "\n", screen.out);
}
