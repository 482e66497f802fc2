#include "bug_options.h"

#include "bounds.h"
#include "option_checks.h"
#include "small_model.h"

/* A result has been through a few roundings in each layer, forward and backward, and one for each
 * rank in a reduction. A gradient's terms are about 1 / width, and may cancel. */
void compare_bug(rs_scenario *s, rs_rank *r, bool adam)
{
    double width = (double)rs_int(r, "width");
    double bound = rounding_bound(rs_default_dtype(r), 8.0 * LAYERS + (double)rs_int(r, "ranks"),
                                  width + (double)batch_rows(r));
    if (!adam)
        rs_compare(s, "parallel", "single", "*", bound, bound / width);
    else
        compare_training(s, bound, 1 / width);
}

void prepare_bug(rs_scenario *s, rs_rank *r)
{
    compare_bug(s, r, false);
}

void prepare_sharded_weights(rs_scenario *s, rs_rank *r)
{
    require_multiple(r, "width", "--ranks", rs_int(r, "ranks"));
    prepare_bug(s, r);
}

void declare_variants(rs_scenario *s, void (*single)(rs_rank *r), void (*parallel)(rs_rank *r))
{
    rs_param_switch(s, "fixed", false, "run the correct twin");
    rs_defaults(s, "ranks=2");
    rs_limits(s, "ranks=2..1024");
    rs_fuzz_ranges(s, "ranks=2..8");
    rs_variant(s, "single", single, "ranks=1");
    rs_variant(s, "parallel", parallel, "");
}

void declare_bug(rs_scenario *s, void (*single)(rs_rank *r), void (*parallel)(rs_rank *r))
{
    declare_variants(s, single, parallel);
    rs_param_int(s, "rows", 4, "rows of the batch for each rank");
    rs_param_int(s, "width", 12, "features");
    rs_limits(s, "rows=1..4096 width=2..4096");
    rs_fuzz_ranges(s, "rows=1..6 width=2..16");
    rs_prepare(s, prepare_bug);
}

void declare_training_bug(rs_scenario *s, void (*single)(rs_rank *r), void (*parallel)(rs_rank *r))
{
    declare_bug(s, single, parallel);
    rs_param_real(s, "lr", 0.05, "learning rate");
}
