/* gpt and data-parallel, with the parallel variant's --lr multiplied by $FACTOR. That scales each
 * update and no gradient. The linker sends the scenarios' calls of rs_real here. */
#define RS_NO_MAIN
#include <ranksim.h>
#include <stdlib.h>
#include <string.h>

double true_real(rs_rank *r, const char *name) __asm__("__real_rs_real");
double wrong_real(rs_rank *r, const char *name) __asm__("__wrap_rs_real");

double wrong_real(rs_rank *r, const char *name)
{
    const char *factor = getenv("FACTOR");
    bool is_wrong = factor && strcmp(name, "lr") == 0 && rs_group_size(rs_world_group(r)) > 1;
    return true_real(r, name) * (is_wrong ? strtod(factor, NULL) : 1);
}

extern const rs_scenario_entry rs_scenario_data_parallel, rs_scenario_gpt;

int main(int argc, char **argv)
{
    static const rs_scenario_entry *const all[] = {&rs_scenario_data_parallel, &rs_scenario_gpt};
    return rs_main(argc, argv, all, (int)(sizeof all / sizeof all[0]));
}
