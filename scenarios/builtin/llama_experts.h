/* Mixtral's mixture of experts, which takes the place of a layer's MLP. */
#ifndef RS_BUILTIN_LLAMA_EXPERTS_H
#define RS_BUILTIN_LLAMA_EXPERTS_H

#include "llama_parts.h"

rs_module *llama_experts(llama *l, llama_name name);

#endif
