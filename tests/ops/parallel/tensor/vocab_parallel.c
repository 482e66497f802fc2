/* The precision of cross-entropy over a cut vocabulary. */
#include "in_ranks.h"

SUITE(vocab_parallel);

RANK_TEST(vocab_parallel, the_loss_of_16_bit_logits_is_computed_in_f32, 3)
{
    enum { TOKENS = 7, OWN_WORDS = 8 };
    const rs_dtype dtypes[] = {RS_BF16, RS_F16};
    const int64_t words = INT64_C(3) * OWN_WORDS, first = (int64_t)rs_rank_index(r) * OWN_WORDS;
    rs_tensor *labels = rs_init_integers(rs_empty(r, RS_I64, RS_SHAPE(TOKENS)), "labels", words);
    for (int i = 0; i < COUNT(dtypes); i++) {
        rs_tensor *logits = rs_cast(normal(r, "logits", RS_SHAPE(TOKENS, words)), dtypes[i]);
        rs_tensor *loss = rs_vocab_parallel_cross_entropy(rs_slice(logits, 1, first, OWN_WORDS),
                                                          labels, rs_world_group(r));
        CHECK(rs_dtype_of(loss) == RS_F32);
        check_close(r, "loss", rs_cast(loss, RS_F64),
                    rs_cross_entropy(rs_cast(logits, RS_F64), labels), 1e-6);
    }
}
