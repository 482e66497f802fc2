"""The bugs. Each replaces a text that occurs once in a file of ops/."""

from pathlib import Path
from typing import NamedTuple


class Mutation(NamedTuple):
    name: str
    file: str
    right: str
    wrong: str
    only_costs: bool = False  # memory or traffic, and by its nature changes no value

    def path_in(self, tree: Path) -> Path:
        return tree / "ops" / self.file


EXCHANGE = "parallel/comm/exchange.c"
MAPPINGS = "parallel/comm/mappings.c"
DDP = "parallel/data/ddp.c"
FSDP = "parallel/data/fsdp.c"
FSDP_WRAP = "parallel/data/fsdp_wrap.c"
ZERO = "parallel/data/zero.c"
GRID = "parallel/data/grid_optim.c"
VOCAB = "parallel/tensor/vocab_parallel.c"
PIPELINE = "parallel/pipeline/pipeline.c"
REDISTRIBUTE = "parallel/dtensor/redistribute.c"
RING = "parallel/context/ring.c"
EXPERTS = "parallel/expert/experts.c"
FP8 = "nn/fp8.c"

MUTATIONS = [
    Mutation(
        "comm-copy-gradient-not-summed", MAPPINGS, "NOTHING, ALL_REDUCE)", "NOTHING, NOTHING)"
    ),
    Mutation(
        "comm-gather-gradient-summed",
        MAPPINGS,
        "dim, ALL_GATHER, KEEP_OWN_PART)",
        "dim, ALL_GATHER, REDUCE_SCATTER)",
    ),
    Mutation(
        "comm-parts-taken-as-even", EXCHANGE, "dim, sizes, i)", "dim, sizes, rs_group_index(group))"
    ),
    Mutation("ddp-first-broadcast-dropped", DDP, "rs_broadcast(param, group, 0);", ""),
    Mutation("ddp-unused-slot-stale", DDP, "rs_fill_(p->slot, 0);", ""),
    Mutation("ddp-sum-not-averaged", DDP, "1.0 / rs_group_size(p->owner->group)", "1.0"),
    Mutation("ddp-used-only-if-by-all", DDP, "RS_I32, RS_MAX", "RS_I32, RS_MIN"),
    Mutation("fsdp-accumulation-overwritten", FSDP, "if (rs_has_grad(p->shard))", "if (false)"),
    Mutation("fsdp-replicas-not-summed", FSDP, "rs_all_reduce(sum, f->replicas, RS_SUM);", ""),
    Mutation("fsdp-replicas-not-counted", FSDP, " * rs_group_size(f->replicas)", ""),
    Mutation("fsdp-whole-gradient-kept", FSDP, "rs_clear_grad(p->whole);", ""),
    Mutation("fsdp-norm-of-own-shard", FSDP_WRAP, "rsi_set_shard_group(wrapper, group);", ""),
    Mutation(
        "fsdp-not-freed-after-forward",
        FSDP_WRAP,
        "sharding == RS_FULL_SHARD",
        "false",
        only_costs=True,
    ),
    Mutation(
        "zero-bucket-not-cleared",
        "parallel/data/buckets.c",
        'rsi_zero_lazily(b->grads, "zero_grad");',
        "",
    ),
    Mutation(
        "zero-overlap-not-averaged",
        ZERO,
        "_async(own_shard(b, b->grads), b->grads, b->replicas, RS_AVG",
        "_async(own_shard(b, b->grads), b->grads, b->replicas, RS_SUM",
    ),
    Mutation("zero-gather-not-awaited", ZERO, "rsi_before_use(m->param, before_use, b);", ""),
    Mutation(
        "grid-update-scaled-by-0",
        GRID,
        "update = optim->settings;",
        "update = optim->settings; update.lr *= 0;",
    ),
    Mutation("grid-master-dropped", GRID, "if (m->param->dtype != wide)", "if (false)"),
    Mutation("grid-weight-decay-dropped", GRID, "? update.weight_decay : 0", "? 0 : 0"),
    Mutation("grid-tied-gradients-not-summed", GRID, "sum_tied_grads(optim);", ""),
    Mutation(
        "grid-norm-counts-copies",
        "parallel/data/grid_axes.c",
        "is_first_copy_over_tp(buckets, i, tp, holdings)",
        "true",
    ),
    Mutation(
        "tensor-halo-overwritten",
        "parallel/tensor/depth_parallel.c",
        "s.in_begin, true,",
        "s.in_begin, false,",
    ),
    Mutation("tensor-loss-not-widened", VOCAB, "rs_dtype_wide(logits->dtype)", "logits->dtype"),
    Mutation("tensor-loss-local-maximum", VOCAB, "rs_all_reduce(top, group, RS_MAX);", ";"),
    Mutation(
        "tensor-row-bias-in-each-term",
        "parallel/tensor/tensor_parallel.c",
        "x, weight, NULL,",
        "x, weight, bias,",
    ),
    Mutation(
        "tensor-fused-bias-dropped",
        "parallel/tensor/overlap.c",
        "arrived.buffer, weight, bias",
        "arrived.buffer, weight, NULL",
    ),
    Mutation("pipeline-loss-not-averaged", PIPELINE, "1.0 / (double)p->shape.micro_batches", "1.0"),
    Mutation("pipeline-first-micro-batch-syncs", PIPELINE, "== p->shape.micro_batches - 1", "== 0"),
    Mutation(
        "pipeline-warm-up-too-long",
        "parallel/pipeline/schedule.c",
        "shape.stages - stage - 1",
        "shape.stages - stage",
        only_costs=True,
    ),
    Mutation(
        "dtensor-block-offset-of-one-row",
        REDISTRIBUTE,
        "fold.outer * first * fold.inner",
        "first * fold.inner",
    ),
    Mutation("dtensor-every-copy-a-term", REDISTRIBUTE, "return self == 0 ||", "return true ||"),
    Mutation(
        "dtensor-strided-view-kept",
        "parallel/dtensor/sharded_view.c",
        "leads && new_count > 0",
        "new_count > 0",
    ),
    Mutation("context-blocks-merged-backwards", RING, "rs_sub(now, before)", "rs_sub(before, now)"),
    Mutation(
        "context-last-hop-dropped",
        RING,
        'hop(dkv, "gradients',
        'if (hops + 1 < rs_group_size(group)) hop(dkv, "gradients',
    ),
    Mutation(
        "context-key-heads-tiled",
        "parallel/context/ulysses.c",
        "rs_expand(each, RS_SHAPE(heads, copies))",
        "rs_expand(rs_transpose(each, 0, 1), RS_SHAPE(copies, heads))",
    ),
    Mutation(
        "expert-rows-not-unsorted", EXPERTS, "results, 0, order_of(order))", "results, 0, order)"
    ),
    Mutation(
        "expert-norm-counts-replicas",
        "parallel/data/grid_axes.c",
        "rs_group_index(marks.replicas) == 0",
        "true",
    ),
    Mutation(
        "recompute-input-cut-off",
        "nn/recompute.c",
        "rsi_as_input(rs_saved(node, 0), node, 0)",
        "rs_detach(rs_saved(node, 0))",
    ),
    Mutation(
        "optim-adam-bias-not-corrected",
        "kernels/update.c",
        " / (1 - pow(u->beta1, (double)u->step))",
        "",
    ),
    Mutation(
        "optim-gradients-not-unscaled",
        "nn/optim_wrapper.c",
        "rsi_scale_grads(params, 1 / wrapper->scale);",
        "",
    ),
    Mutation("fp8-amax-of-own-shard", FP8, "rs_group_size(fp8->amax_group) > 1", "false"),
    Mutation("fp8-hybrid-gradient-in-e4m3", FP8, "&& slot == RS_FP8_GRAD", "&& false"),
]


def find_misfits(tree: Path) -> list[str]:
    """A complaint for each bug whose text is not in exactly one place."""
    complaints = []
    for mutation in MUTATIONS:
        path = mutation.path_in(tree)
        places = path.read_text().count(mutation.right) if path.exists() else 0
        if places != 1:
            complaints.append(
                f"{mutation.name}: `{mutation.right}` is in {places} places of"
                f" ops/{mutation.file}, not 1; update tests/faults/mutate/mutations.py"
            )
    return complaints
