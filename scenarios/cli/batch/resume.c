/* --resume: the stored runs that can stand for a case. */
#include <stdlib.h>

#include "batch.h"

/* By their options but --jobs, which depends on the machine. Another build may have another
 * verdict, as may a run with a warning under --strict. */
void rsi_index_finished_runs(rsi_batch *batch)
{
    rsi_cli *cli = batch->cli;
    rsi_db *db = &cli->db;
    if (!db->handle || !rsi_db_begin(db) || !rsi_db_commit(db)) /* which brings it up to date */
        return;
    rsi_db_run(db,
               "CREATE TEMP TABLE finished (options TEXT, scenario TEXT, tag TEXT, run INTEGER,"
               " UNIQUE (options, scenario, tag))",
               "");
    batch->resumes = rsi_db_run(
        db,
        "INSERT INTO finished SELECT json_remove(options, '$.jobs'), scenario, tag, max(id)"
        " FROM runs r WHERE mode = ?1 AND build = ?2"
        " AND verdict IN ('pass', 'fail') AND (verdict = 'fail') = EXISTS (SELECT 1 FROM"
        "  findings WHERE run = r.id AND (severity = 'error' OR (severity = 'warning' AND ?3))) "
        "GROUP BY 1, 2, 3",
        "ssi", batch->mode == RSI_VERIFY ? "verify" : "run", cli->host.machine.build,
        rsi_integer_of(cli->options, "strict"));
}

int64_t rsi_finished_run(rsi_batch *batch, const rs_scenario *scenario)
{
    if (!batch->resumes)
        return 0;
    char *options = rsi_options_json(&scenario->options);
    if (!options)
        rsi_out_of_memory(&batch->cli->problem);
    int64_t run =
        rsi_db_integer(&batch->cli->db,
                       "SELECT run FROM finished WHERE options = json_remove(?, '$.jobs')"
                       " AND scenario = ? AND tag IS ?",
                       "sss", options, scenario->name, rsi_text_of(&scenario->options, "tag"));
    free(options);
    return run;
}
