#include "fixtures.h"

#include <jansson.h>

double usual_loss(int64_t step)
{
    return 1 + 1 / (double)step;
}

typedef struct {
    rsi_writer *writer;
    const invented *run;
} invention;

static void write_measurements(void *arg)
{
    const invention *it = arg;
    const invented *run = it->run;
    for (int rank = 0; rank < run->ranks; rank++) {
        if (strcmp(run->mode, "torchrun") != 0)
            rsi_write_memory(it->writer, run->variant, rank,
                             (int64_t[]){100, 200, 300, 400, 1000 + rank});
        rsi_write_traffic(it->writer, run->variant, rank, "world", "all_reduce", 2, 64, 10 + rank);
    }
    for (int i = 0; i < run->event_count; i++)
        rsi_write_event(it->writer, &run->events[i]);
}

static void write_steps(rsi_writer *writer, const invented *run)
{
    const char *loss_name = run->without_loss ? "other" : "loss";
    int loss = rsi_write_series(writer, &(rsi_series){run->variant, loss_name, NULL, "f64", "[]"});
    int x = rsi_write_series(writer, &(rsi_series){run->variant, "x", NULL, "f32", "[2]"});
    int error = rsi_write_series(writer, &(rsi_series){run->variant, "x", "single"});
    for (int64_t step = 1; step <= run->steps; step++) {
        bool odd = step == run->odd_step, changed = run->x_changes_at && step >= run->x_changes_at;
        rsi_write_scalar(writer, loss, step, odd ? run->odd_loss : usual_loss(step));
        rsi_write_tensor(writer, x, step, (uint64_t)(2 * step + changed), 1, 0);
        rsi_write_error(writer, error, step, 1e-6, odd ? 0.5 : 1e-7, 0.1);
    }
    for (int i = 0; i < run->more_tensors; i++) {
        rsi_phrase name = rsi_format("layers.%d.weight", i);
        error = rsi_write_series(writer, &(rsi_series){run->variant, name.text, "single"});
        for (int64_t step = 1; step <= 200; step++)
            rsi_write_error(writer, error, step, 1e-6, 1e-7 / (double)(step + i), 0.1);
    }
}

void invent(invented run)
{
    enter_scratch();
    run.variant = run.variant ? run.variant : "parallel";
    run.mode = run.mode ? run.mode : "run";
    run.ranks = run.ranks ? run.ranks : 2;
    rsi_phrase options = rsi_format("{\"ranks\":%d}", run.ranks);
    rsi_phrase command = rsi_format("ranksim %s invented", run.mode);
    rsi_problem problem = {0};
    rsi_db db;
    rsi_db_open_to_write(&db, "ranksim.db", &problem);
    rsi_writer *writer =
        rsi_writer_new(&db, &(rsi_run_header){"invented", run.mode, NULL, options.text,
                                              command.text, "0.1.0", "build", NULL, "cpu"});
    rsi_write_variant(writer, run.variant, run.ranks, NULL);
    write_steps(writer, &run);
    rsi_writer_finish(writer, &(rsi_run_ending){"pass", NULL, "", 1, run.steps, 1},
                      write_measurements, &(invention){writer, &run});
    rsi_writer_free(writer);
    rsi_db_close(&db);
    cr_assert_eq(problem.status, RS_OK, "%s", problem.text);
}

const char *member(const char *text, const char *path)
{
    json_error_t error;
    json_t *parsed = json_loads(text, 0, &error);
    cr_assert_not_null(parsed, "%s in:\n%.2000s", error.text, text);
    json_decref(parsed);
    char *query = sqlite3_mprintf("SELECT json_extract(%Q, %Q)", text, path);
    const char *value = sql("%s", query);
    sqlite3_free(query);
    return value;
}

const char *report_data(const char *path)
{
    static const char opening[] = "type=\"application/json\">";
    char *data = strstr(read_file(path, NULL), opening) + strlen(opening);
    *strstr(data, "</script") = '\0';
    return data;
}
