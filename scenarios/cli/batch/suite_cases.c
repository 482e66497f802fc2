#include "suite_cases.h"

#include "arithmetic.h"

const rsi_suite_case rsi_suite_cases[] = {
    {"conv3d-depth-parallel", "conv3d",
     "--ranks 4 --dtype bf16 --kernel 3 --stride 4 --lr 1e-5 --async --seed 1234",
     "--shape 1x8x128x128x128 --channels 4x2x1 --steps 2000 --check-every 100",
     "--shape 1x2x128x44x44 --channels 4x2x1 --steps 20 --check-every 10"},
};

const int rsi_suite_case_count = RSI_COUNT(rsi_suite_cases);
