#include "fixtures.h"

#include <jansson.h>

double usual_loss(int64_t step)
{
    return 1 + 1 / (double)step;
}

static void write_measurements(void *arg, rsi_writer *writer)
{
    const invented *run = arg;
    for (int rank = 0; rank < run->ranks; rank++) {
        if (strcmp(run->mode, "torchrun") != 0)
            rsi_write_memory(writer, run->variant, rank,
                             (int64_t[]){100, 200, 300, 400, 1000 + rank});
        rsi_write_traffic(writer, run->variant, rank, "world", "all_reduce", 2, 64, 10 + rank);
    }
    for (int i = 0; i < run->event_count; i++)
        rsi_write_event(writer, &run->events[i]);
}

void write_invented_row(rsi_writer *writer, const rsi_run_plan *plan, invented_row row)
{
    static const rsi_pairs pairs = {1, {{0, 1, true}}};
    rsi_named_tensor tensor = {.name = row.name};
    rsi_comparison c = {.plan = plan, .pairs = &pairs, .step = row.step, .tensor = &tensor};
    tensor.in[0].count = !row.error_only;
    tensor.in[0].recorded = row.scalar ? RS_F64 : RS_F32;
    tensor.in[0].whole = rsi_whole_region((int64_t[]){2}, !row.scalar);
    c.of[0] = (rsi_summary){.hash = row.hash, .l2 = 1, .value = row.value};
    c.between[0] =
        (rsi_distance){0, 1, .measured = !row.scalar, .max_abs = 1e-6, .rel_l2 = row.rel_l2};
    c.shares[0] = 0.1;
    rsi_series_add(rsi_writer_series(writer), &c);
}

static void write_steps(rsi_writer *writer, const rsi_run_plan *plan, const invented *run)
{
    for (int64_t step = 1; step <= run->steps; step++) {
        bool odd = step == run->odd_step, changed = run->x_changes_at && step >= run->x_changes_at;
        write_invented_row(writer, plan,
                           (invented_row){run->without_loss ? "other" : "loss", step,
                                          .scalar = true,
                                          .value = odd ? run->odd_loss : usual_loss(step)});
        write_invented_row(writer, plan,
                           (invented_row){"x", step, .hash = (uint64_t)(2 * step + changed),
                                          .rel_l2 = odd ? 0.5 : 1e-7});
    }
    for (int i = 0; i < run->more_tensors; i++) {
        rsi_phrase name = rsi_format("layers.%d.weight", i);
        for (int64_t step = 1; step <= 200; step++)
            write_invented_row(writer, plan,
                               (invented_row){name.text, step, .error_only = true,
                                              .rel_l2 = 1e-7 / (double)(step + i)});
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
    rsi_run_plan plan = {.variants[1].name = "single"}; /* named by the errors, and not stored */
    rsi_plan_add(&plan, run.variant, run.ranks, RS_F32);

    rsi_problem problem = {0};
    rsi_db db;
    rsi_db_open_to_write(&db, "ranksim.db", &problem);
    rsi_run_header header = {"invented", run.mode, NULL, options.text, command.text,
                             "0.1.0",    "build",  NULL, "cpu"};
    rsi_writer *writer = rsi_writer_new(&db, &header, &plan);
    write_steps(writer, &plan, &run);
    rsi_outcome outcome = {.verdict = RSI_PASS, .steps = run.steps, .digest = 1};
    rsi_writer_finish(writer, &(rsi_run_ending){&outcome, 1, "", write_measurements, &run});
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
