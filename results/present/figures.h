/* The figures by which runs are set side by side, as SQL on a row `r` of the view `runs`. They are
 * those of the variant under test: the last that has the run's dtype. */
#ifndef RSI_FIGURES_H
#define RSI_FIGURES_H

#define RSI_OF_SUBJECT                                                                             \
    " run = r.id AND variant = (SELECT variant FROM (SELECT variant, position,"                    \
    "  dtype = json_extract(r.options, '$.dtype') AS has_dtype FROM variants WHERE run = r.id)"    \
    "  ORDER BY has_dtype DESC, instr(variant, '@') = 0 DESC, position DESC)"

#define RSI_LAST_LOSS                                                                              \
    "(SELECT ifnull(loss, 'NaN') FROM losses WHERE step = r.steps AND" RSI_OF_SUBJECT ")"

/* Of the largest rank. */
#define RSI_PEAK_MEMORY "(SELECT max(total) FROM memory WHERE" RSI_OF_SUBJECT ")"

/* By the busiest rank, over all steps. */
#define RSI_MOST_SENT                                                                              \
    "(SELECT ifnull(max(sent), 0) FROM (SELECT sum(wire_bytes) AS sent FROM traffic"               \
    " WHERE" RSI_OF_SUBJECT " GROUP BY rank))"

#endif
