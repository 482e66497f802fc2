/* Layouts, and the way in and out of sharded tensors. */
#include "layout.h"

#include <ctype.h>
#include <stdlib.h>
#include <string.h>

rsi_stretch rsi_chunk(int64_t length, int members, int member)
{
    int64_t most = rsi_ceil_div(length, members), first = rsi_min(length, member * most);
    return (rsi_stretch){first, rsi_min(most, length - first)};
}

rsi_stretch rsi_own_stretch(rs_mesh *mesh, const rsi_layout *layout, int mesh_dims, rs_shape shape,
                            int dim)
{
    rsi_stretch own = {0, shape.dims[dim]};
    for (int i = 0; i < mesh_dims; i++) {
        if (layout->along[i].kind == RSI_SHARD && layout->along[i].dim == dim) {
            const rs_group *group = rs_mesh_axis(mesh, i);
            rsi_stretch chunk = rsi_chunk(own.length, rs_group_size(group), rs_group_index(group));
            own = (rsi_stretch){own.first + chunk.first, chunk.length};
        }
    }
    return own;
}

rs_shape rsi_local_shape(rs_mesh *mesh, const rsi_layout *layout, rs_shape shape)
{
    rs_shape local = shape;
    for (int dim = 0; dim < shape.ndim; dim++)
        local.dims[dim] = rsi_own_stretch(mesh, layout, layout->count, shape, dim).length;
    return local;
}

static bool read_placement(rsi_mesh_placement *placement, const char *word, int ndim)
{
    char kind = (char)toupper((unsigned char)*word), *end;
    if (kind == 'S') {
        long dim = strtol(word + 1, &end, 10);
        *placement = (rsi_mesh_placement){RSI_SHARD, (int)(dim < 0 ? dim + ndim : dim), dim == -1};
        return end != word + 1 && !*end && dim >= -ndim && dim < ndim;
    }
    for (int op = RS_SUM; kind == 'P' && op <= RS_MAX; op++) {
        *placement = (rsi_mesh_placement){RSI_PARTIAL, .op = (rs_op)op};
        if (!word[1] || strcasecmp(word + 1, rsi_op_name(placement->op)) == 0)
            return true;
    }
    *placement = (rsi_mesh_placement){RSI_REPLICATE};
    return kind == 'R' && !word[1];
}

bool rsi_read_layout(rsi_layout *layout, const char *text, rs_rank *rank, rs_mesh *mesh,
                     rs_shape shape)
{
    *layout = (rsi_layout){0};
    if (!text || rs_group_owner(rs_mesh_axis(mesh, 0)) != rank)
        return rsi_refuse(rank, "a sharded tensor needs a layout and one of its rank's meshes");
    rsi_phrase words = rsi_format("%s", text);
    const rsi_mesh_placement *partial = NULL;
    char *rest = NULL, *word = strtok_r(words.text, ", ", &rest);
    for (; word && layout->count < rs_mesh_ndim(mesh); word = strtok_r(NULL, ", ", &rest)) {
        rsi_mesh_placement *placement = &layout->along[layout->count++];
        if (!read_placement(placement, word, shape.ndim))
            return rsi_refuse(rank, "layout \"%s\": %s is not R, P or S with a dimension of %s",
                              text, word, rsi_shape_text(shape).text);
        if (placement->kind == RSI_PARTIAL && partial && partial->op != placement->op)
            return rsi_refuse(rank, "layout \"%s\": it mixes two reductions", text);
        partial = placement->kind == RSI_PARTIAL ? placement : partial;
    }
    return (!word && layout->count == rs_mesh_ndim(mesh)) ||
           rsi_refuse(rank, "layout \"%s\": it needs an entry for each of the mesh's %d dimensions",
                      text, rs_mesh_ndim(mesh));
}

RSI_ASSERT_FITS_HANDLE(rs_sharded);
static const rsi_owned_kind sharded_kind = {
    .noun = "sharded tensor", .advice = "; rs_keep its local part, for rs_from_local"};

rs_sharded *rsi_live_sharded(const rs_sharded *x, const char *op)
{
    return rsi_live(x, &sharded_kind, op);
}

rs_sharded *rsi_sharded_new(rs_tensor *local, rs_mesh *mesh, const rsi_layout *layout,
                            rs_shape shape)
{
    local = rsi_alias(local);
    rs_sharded *x = rsi_own(rs_rank_of(local), sizeof *x, &sharded_kind);
    if (!x || !local)
        return NULL;
    local->placement = (rsi_placement){rsi_whole_region(local->shape.dims, local->shape.ndim)};
    *x = (rs_sharded){x->owned, local, mesh, shape, *layout};
    for (int i = 0; i < layout->count; i++) {
        rsi_mesh_placement placement = layout->along[i];
        rsi_append(x->text, sizeof x->text, "%s%c%s", i ? "," : "", "RSP"[placement.kind],
                   placement.kind == RSI_SHARD ? rsi_format("%d", placement.dim).text
                   : placement.op != RS_SUM    ? rsi_op_name(placement.op)
                                               : "");
    }
    return x;
}

rs_sharded *rs_from_local(rs_tensor *local, rs_mesh *mesh, const char *layout, rs_shape shape)
{
    rsi_layout read;
    if (!rsi_usable_by(local, "from_local"))
        return NULL;
    if (shape.ndim != local->shape.ndim || rsi_product(shape.dims, shape.ndim) < 0)
        return rsi_refuse(local->rank, "from_local: %s cannot be a part of %s",
                          rsi_shape_text(local->shape).text, rsi_shape_text(shape).text);
    if (!rsi_read_layout(&read, layout, local->rank, mesh, shape))
        return NULL;
    rs_shape expected = rsi_local_shape(mesh, &read, shape);
    if (!rsi_same_shape(local->shape, expected))
        return rsi_refuse(local->rank,
                          "from_local: the part is %s, but %s under \"%s\" gives this rank %s",
                          rsi_shape_text(local->shape).text, rsi_shape_text(shape).text, layout,
                          rsi_shape_text(expected).text);
    return rsi_sharded_new(local, mesh, &read, shape);
}

/* Every member already holds the tensor, so unlike distribute_tensor this sends nothing. */
rs_sharded *rs_distribute(rs_tensor *whole, rs_mesh *mesh, const char *layout)
{
    whole = rsi_live_tensor(whole, "distribute");
    return rs_redistribute(
        rsi_sharded_new(whole, mesh, &(rsi_layout){rs_mesh_ndim(mesh)}, rs_shape_of(whole)),
        layout);
}

rs_tensor *rs_to_local(const rs_sharded *x)
{
    x = rsi_live_sharded(x, "to_local");
    rs_tensor *local = x ? rsi_alias(x->local) : NULL;
    for (int i = 0; x && i < x->layout.count; i++) {
        rsi_mesh_placement placement = x->layout.along[i];
        if (placement.kind == RSI_PARTIAL)
            local = rs_as_partial(local, rs_mesh_axis(x->mesh, i), placement.op);
        if (placement.kind == RSI_SHARD)
            local = rs_as_slice(
                local, placement.dim,
                rsi_own_stretch(x->mesh, &x->layout, x->layout.count, x->shape, placement.dim)
                    .first,
                x->shape.dims[placement.dim]);
    }
    return local;
}

rs_tensor *rs_full_tensor(rs_sharded *x)
{
    if (!rsi_live_sharded(x, "full_tensor"))
        return NULL;
    rsi_layout replicated = {x->layout.count};
    return rs_to_local(
        rsi_sharded_new(rsi_lay_out(x, &replicated), x->mesh, &replicated, x->shape));
}

const char *rs_layout_of(const rs_sharded *x)
{
    return rsi_live_sharded(x, "layout_of") ? x->text : "";
}

rs_shape rs_global_shape(const rs_sharded *x)
{
    return rsi_live_sharded(x, "global_shape") ? x->shape : RS_SCALAR;
}
