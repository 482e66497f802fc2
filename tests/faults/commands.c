#include "commands.h"

#include <string.h>

#include "arithmetic.h"
#include "builtins.h"
#include "declare.h"
#include "require.h"

#define TINY "collective --count 2 --ranks 2 --jobs 1"
#define TINY_GPT "--layers 1 --hidden 2 --heads 2 --vocab 2 --seq 2"
#define TINY_LLAMA "--layers 1 --hidden 2 --heads 1 --ffn 2 --vocab 2 --seq 4 --batch 2"

const char *const setup_commands[] = {
    "run " TINY " --trace --save input",
    "run conv3d --shape 1x1x2x1x1 --channels 1 --kernel 1 --steps 3 --ranks 2 --tag first",
    "run " TINY " --dtype bf16",
    "run " TINY " --db other.db",
    "run llama --ranks 1 --steps 1 " TINY_LLAMA " --checkpoint state --db other.db",
};

/* A scenario's smallest sizes, and options that lead through other code. One that is not here runs
 * at its default sizes. */
static const struct {
    const char *name, *sizes, *forms[6];
} small[] = {
    {"conv3d", "--shape 1x1x6x1x1 --channels 1x1 --kernel 3x1x1", {"--async --dtype bf16"}},
    {"collective", "--count 2", {"--op all-to-all --async", "--op gather --trace"}},
    {"matmul",
     "--seq 2 --in 2 --out 2",
     {"--op reduce-scatter --fused --criterion l1 --dtype bf16", "--fused --fp8"}},
    {"linear",
     "--seq 2 --batch 1 --in 2 --out 2",
     {"--style row --sequence-parallel --fused --bias", "--sequence-parallel --fused --fp8"}},
    {"view", "--shape 4x2 --to -1x2x1", {"--rule dtensor --reshard --errors"}},
    {"data-parallel",
     "--shape 1x1x1x1 --channels 1x1 --kernel 1",
     {"--wrapper fsdp --optimizer adam --clip 1 --ema 0.1", "--amp f16 --find-unused",
      "--wrapper separate --accumulate 2 --momentum 0.9"}},
    {"model-wrapper", "", {"--wrapper fsdp"}},
    {"optimizer",
     TINY_GPT,
     {"--dtype bf16 --distributed-optimizer --overlap-grad-reduce --overlap-param-gather "
      "--reuse-fp32-param --clip 1"}},
    {"gpt",
     TINY_GPT " --batch 2",
     {"--tp 2 --sequence-parallel --dropout 0.1",
      "--pp 2 --layers 4 --virtual-stages 2 --tie-embeddings"}},
    {"llama",
     TINY_LLAMA,
     {"--cp 2 --ep 2 --experts 2 --recompute --balance-loss 0.1 --distributed-optimizer",
      "--cp 2 --cp-style ulysses --heads 2 --kv-heads 1 --hidden 4",
      "--tp 2 --heads 2 --hidden 4 --experts 2 --sequence-parallel --dtype bf16",
      "--steps 3 --dtype bf16 --reuse-fp32-param --restore state --checkpoint output"}},
    {"bug-bf16-gradient-sum", ""},
};

static const char *const others[] = {
    "run " TINY " --db new.db",
    "run " TINY " --load input --save output --tag second --json",
    "run matmul --seq 512 --in 64 --out 512 --ranks 1 --jobs 2 --no-reference", /* helper threads */
    "sweep " TINY " --dtype f32,f64 --resume --junit output",
    "sweep " TINY " --root 0,2 --json",
    "fuzz " TINY " --cases 2",
    "runs --where ranks=2",
    "runs --json",
    "show first",
    "show first --json",
    "compare 1 3",
    "compare 2 2 --json",
    "compare 1 3 --tensor-tolerance 1e-4",
    "compare first first --batch --tensor-tolerance 0 --json",
    "replay 1",
    "report 1 2 -o output",
    "trace 1 -o output",
    "merge other.db",
};

static void add(rsi_phrase *commands, int *count, const char *verb, const char *name,
                const char *sizes, const char *form)
{
    REQUIRE(*count < MOST_COMMANDS);
    commands[(*count)++] = rsi_format("%s %s --jobs 1%s%s%s%s", verb, name, *sizes ? " " : "",
                                      sizes, *form ? " " : "", form);
}

int list_commands(rsi_phrase commands[MOST_COMMANDS])
{
    int count = 0;
    for (int i = 0; i < builtin_count; i++) {
        rsi_phrase name = rsi_scenario_name(builtins[i]), sizes = {"--steps 2"};
        const char *const *forms = (const char *[]){NULL};
        for (int k = 0; k < RSI_COUNT(small); k++) {
            if (strcmp(small[k].name, name.text) == 0) {
                rsi_append(sizes.text, sizeof sizes.text, " --ranks 2%s%s",
                           *small[k].sizes ? " " : "", small[k].sizes);
                forms = small[k].forms;
            }
        }
        add(commands, &count, "run", name.text, sizes.text, "");
        add(commands, &count, "verify", name.text, sizes.text, "");
        for (; *forms; forms++)
            add(commands, &count, "run", name.text, sizes.text, *forms);
    }
    REQUIRE(count + RSI_COUNT(others) <= MOST_COMMANDS);
    for (int i = 0; i < RSI_COUNT(others); i++)
        commands[count++] = rsi_format("%s", others[i]);
    return count;
}
