#include "suite_cases.h"

#include "arithmetic.h"

/* MindSpeed's test_coc.py. Its ranks all hold the same input, which hides a wrong order of
 * gathering; here they differ. It never compares dx, or anything with a plain layer; we do both. */
#define FUSED_OP(op, level)                                                                        \
    {                                                                                              \
        "matmul-" op, "matmul",                                                                    \
            "--ranks 8 --dtype bf16 --seed 123 --std 5 --fused --op " op " --criterion " level,    \
            "--seq 4096 --in 1024 --out 4096", "--seq 64 --in 64 --out 96"                         \
    }
#define LAYER "--ranks 8 --dtype bf16 --seed 123 --data positive --form te --allclose 0.005 "
#define COLUMN(name, options, seq)                                                                 \
    {                                                                                              \
        "linear-column" name, "linear", LAYER "--style column --std 0.02 --seq " seq options,      \
            "--batch 4096 --in 1024 --out 1024", "--batch 32 --in 64 --out 64"                     \
    }
#define ROW(name, options)                                                                         \
    {                                                                                              \
        "linear-row" name, "linear",                                                               \
            LAYER "--style row --std 0.002 --skip-bias-add --batch 1" options,                     \
            "--seq 4096 --in 2048 --out 4096", "--seq 64 --in 128 --out 96"                        \
    }

/* ColossalAI's test_view.py, with backward in every case and its error case enabled. */
#define VIEW(name, options)                                                                        \
    {                                                                                              \
        "view-" name, "view", "--ranks 2 --dtype f32 --seed 1024 --rule colossal " options, "", "" \
    }

/* MMEngine's test_model_wrapper.py. */
#define WRAPPER(wrapper, name, step)                                                               \
    {                                                                                              \
        "mmengine-" wrapper "-" name, "model-wrapper",                                             \
            "--ranks 2 --wrapper " wrapper " --step " step, "", ""                                 \
    }

/* MindSpeed's test_reuse_optimizer.py. Its gradients never reach the optimizer, its weights are
 * integers too large to move, and it allows 0.005. Here gradients arrive, weights move, and reuse
 * may differ from the plain optimizer by one rounding of a tie, which is less. */
#define REUSE(name, tp, pp, options)                                                               \
    {                                                                                              \
        "reuse-" name "tp" tp "-pp" pp, "optimizer",                                               \
            "--ranks 8 --dtype bf16 --steps 10 --lr 1e-4 --weight-decay 0.01 --clip 1 "            \
            "--preset-moments --reuse-fp32-param --tp " tp " --pp " pp options,                    \
            "--layers 8 --hidden 512 --heads 32 --vocab 1024 --seq 64",                            \
            "--layers 2 --hidden 32 --heads 8 --vocab 64 --seq 8"                                  \
    }
#define ON_EACH_GRID(name, options)                                                                \
    REUSE(name, "4", "1", options), REUSE(name, "2", "2", options), REUSE(name, "8", "1", options)
#define DISTRIBUTED " --seed 5 --distributed-optimizer"

const rsi_suite_case rsi_suite_cases[] = {
    {"conv3d-depth-parallel", "conv3d",
     "--ranks 4 --dtype bf16 --kernel 3 --stride 4 --lr 1e-5 --async --seed 1234",
     "--shape 1x8x128x128x128 --channels 4x2x1 --steps 2000 --check-every 100",
     "--shape 1x2x128x44x44 --channels 4x2x1 --steps 20 --check-every 10"},

    FUSED_OP("all-gather", "l1"),
    FUSED_OP("reduce-scatter", "l0"),
    FUSED_OP("all-reduce", "l0"),
    COLUMN("-sequence-fused", " --sequence-parallel --fused", "8"),
    COLUMN("-sequence", " --sequence-parallel", "8"),
    COLUMN("", "", "1"),
    ROW("-sequence-fused", " --sequence-parallel --fused"),
    ROW("-sequence", " --sequence-parallel"),
    ROW("", ""),

    VIEW("replicated", "--shape 4x4 --no-sharded --to 2x-1x2 --expect replicated"),
    VIEW("column", "--shape 4x4 --shard-dim -1 --to 2x1x2x-1 --expect sharded"),
    VIEW("row", "--shape 4x4 --reshard --shard-dim 0 --to -1x2x2 --expect sharded"),
    VIEW("fallback", "--shape 4x4 --shard-dim 0 --to -1x2x2x2 --expect replicated"),
    VIEW("backward", "--shape 8x2 --shard-dim -1 --to 2x2x-1 --expect replicated"),
    VIEW("errors", "--shape 8x2 --shard-dim 0 --to 8x-1 --errors --expect sharded"),

    WRAPPER("ddp", "train", "train"),
    WRAPPER("ddp", "val", "val"),
    WRAPPER("ddp", "test", "test"),
    WRAPPER("separate", "init", "none"),
    WRAPPER("separate", "train", "train"),
    WRAPPER("separate", "val", "val"),
    WRAPPER("separate", "test", "test"),
    WRAPPER("fsdp", "train", "train"),
    WRAPPER("fsdp", "val", "val"),
    WRAPPER("fsdp", "test", "test"),

    ON_EACH_GRID("plain-", " --seed 2"),
    ON_EACH_GRID("distributed-", DISTRIBUTED),
    ON_EACH_GRID("overlap-reduce-", DISTRIBUTED " --overlap-grad-reduce"),
    ON_EACH_GRID("overlap-gather-", DISTRIBUTED " --overlap-param-gather"),
    ON_EACH_GRID("overlap-both-", DISTRIBUTED " --overlap-grad-reduce --overlap-param-gather"),

};

const int rsi_suite_case_count = RSI_COUNT(rsi_suite_cases);
