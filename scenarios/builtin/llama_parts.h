/* What the files of the Llama model share. */
#ifndef RS_BUILTIN_LLAMA_PARTS_H
#define RS_BUILTIN_LLAMA_PARTS_H

#include "llama_model.h"

typedef struct {
    char text[128];
} llama_name;

/* "<prefix>.<part>" */
llama_name name_within(llama_name prefix, const char *part);

/* A module whose state is this. */
typedef struct {
    llama *l;
    llama_name name;
} llama_state;

rs_module *llama_module(llama *l, llama_name name, rs_forward_fn *forward);

/* The dimension of an [out, in] weight that the tp ranks share out. */
typedef enum { WHOLE = -1, COLUMN = 0, ROW = 1 } weight_cut;

rs_tensor *add_weight(const llama *l, rs_module *module, const char *name, int64_t out, int64_t in,
                      weight_cut cut);

/* Megatron's f and g. Between them each tp rank has all the tokens and a part of the features, and
 * computes one term of the result. */
rs_tensor *enter_tp(const llama *l, rs_tensor *x);
rs_tensor *leave_tp(const llama *l, rs_tensor *term);

/* An MLP's three weights, by these names; and this rank's term of down(silu(gate(x)) * up(x)). */
void add_mlp_weights(const llama *l, rs_module *module, const char *gate, const char *up,
                     const char *down);
rs_tensor *swiglu(rs_module *module, rs_tensor *x);

#endif
