/* Named meshes. Each rank works out its own groups, so making one communicates nothing. */
#include "mesh.h"

#include <stdlib.h>
#include <string.h>

#include "bus_state.h"
#include "layer.h"

struct rs_mesh {
    rs_mesh *next;
    rs_group *parent;
    int ndim, sizes[RS_MAX_MESH_DIMS];
    char all_names[RSI_LABEL_SIZE];
    const char *names[RS_MAX_MESH_DIMS]; /* into all_names */
    rs_group *groups[];                  /* by bit mask of dimensions, made on first use */
};

/* Cuts a copy of `list` at commas and spaces. Returns the number of names, or -1. */
static int split_names(rs_rank *rank, const char *list, char *copy, const char **names)
{
    int count = 0;
    if (list && strlen(list) < RSI_LABEL_SIZE) {
        memcpy(copy, list, strlen(list) + 1);
        char *rest = NULL, *name = strtok_r(copy, ", ", &rest);
        for (; name && count < RS_MAX_MESH_DIMS; name = strtok_r(NULL, ", ", &rest))
            names[count++] = name;
        if (count > 0 && !name)
            return count;
    }
    rsi_fail(rank, RS_ERR_INVALID, "mesh: \"%s\" is not a list of 1 to %d names in %d bytes",
             list ? list : "", RS_MAX_MESH_DIMS, RSI_LABEL_SIZE - 1);
    return -1;
}

static int find_dimension(const rs_mesh *mesh, const char *name)
{
    for (int dim = 0; dim < mesh->ndim; dim++)
        if (strcmp(mesh->names[dim], name) == 0)
            return dim;
    return -1;
}

static rs_status set_sizes(rs_mesh *mesh, const int *sizes)
{
    rs_rank *rank = rs_group_owner(mesh->parent);
    int total = rs_group_size(mesh->parent), remaining = total, open = -1;
    rsi_phrase given = {""};
    bool fits = true;
    for (int dim = 0; dim < mesh->ndim; dim++) {
        if (find_dimension(mesh, mesh->names[dim]) != dim)
            return rsi_fail(rank, RS_ERR_INVALID, "mesh: %s is named twice", mesh->names[dim]);
        // NOLINTNEXTLINE(clang-analyzer-core.uninitialized.Assign): there is a size for each name
        mesh->sizes[dim] = sizes[dim];
        if (sizes[dim] == -1 && open < 0) {
            open = dim;
            continue;
        }
        rsi_append(given.text, sizeof given.text, "%s%s %d", *given.text ? " x " : "",
                   mesh->names[dim], sizes[dim]);
        fits = fits && sizes[dim] > 0 && remaining % sizes[dim] == 0;
        remaining /= fits ? sizes[dim] : 1;
    }
    if (!fits || (open < 0 && remaining != 1))
        return rsi_fail(rank, RS_ERR_INVALID, "mesh: %s does not %s %d ranks", given.text,
                        open < 0 ? "make" : "divide", total);
    if (open >= 0)
        mesh->sizes[open] = remaining;
    return RS_OK;
}

rs_mesh *rs_mesh_new(rs_group *parent, const char *names, const int *sizes)
{
    if (!parent)
        return NULL;
    rs_rank *rank = rs_group_owner(parent);
    if (!sizes) {
        rsi_fail(rank, RS_ERR_INVALID, "mesh: the sizes are NULL");
        return NULL;
    }
    rs_mesh *mesh = rsi_calloc(rank, 1, sizeof *mesh + (sizeof(rs_group *) << RS_MAX_MESH_DIMS));
    if (!mesh)
        return NULL;
    rsi_endpoint *endpoint = rsi_endpoint_of(rank);
    mesh->next = endpoint->meshes;
    endpoint->meshes = mesh;
    mesh->parent = parent;
    mesh->ndim = split_names(rank, names, mesh->all_names, mesh->names);
    return mesh->ndim < 0 || set_sizes(mesh, sizes) ? NULL : mesh;
}

/* The rank at (p, d, t) is t + tp * (d + dp * p). */
rs_mesh *rs_mesh_megatron(rs_group *parent, int tp, int pp)
{
    return rs_mesh_new(parent, "pp,dp,tp", (const int[]){pp, -1, tp});
}

/* The parent's position of the `index`th rank that differs from the caller only in `dims`. */
static int position_of(const rs_mesh *mesh, unsigned dims, int index)
{
    int own = rs_group_index(mesh->parent), position = 0, stride = 1;
    for (int dim = mesh->ndim - 1; dim >= 0; dim--) {
        int size = mesh->sizes[dim], coordinate = own / stride % size;
        if (dims >> dim & 1) {
            coordinate = index % size;
            index /= size;
        }
        position += coordinate * stride;
        stride *= size;
    }
    return position;
}

static rs_group *group_along(rs_mesh *mesh, unsigned dims)
{
    if (mesh->groups[dims])
        return mesh->groups[dims];
    rs_rank *rank = rs_group_owner(mesh->parent);
    char name[RSI_LABEL_SIZE] = "";
    int count = 1;
    for (int dim = 0; dim < mesh->ndim; dim++) {
        if (dims >> dim & 1) {
            rsi_append(name, sizeof name, "%s%s", *name ? "," : "", mesh->names[dim]);
            count *= mesh->sizes[dim];
        }
    }
    int *ranks = rsi_calloc(rank, (size_t)count, sizeof *ranks);
    if (!ranks)
        return NULL;
    for (int i = 0; i < count; i++)
        ranks[i] = rs_group_member(mesh->parent, position_of(mesh, dims, i));
    mesh->groups[dims] = rs_group_new(rank, name, ranks, count);
    free(ranks);
    return mesh->groups[dims];
}

rs_group *rs_mesh_group(rs_mesh *mesh, const char *names)
{
    if (!mesh)
        return NULL;
    char copy[RSI_LABEL_SIZE];
    const char *wanted[RS_MAX_MESH_DIMS];
    int count = split_names(rs_group_owner(mesh->parent), names, copy, wanted);
    unsigned dims = 0;
    for (int i = 0; i < count; i++) {
        int dim = find_dimension(mesh, wanted[i]);
        if (dim < 0) {
            rsi_fail(rs_group_owner(mesh->parent), RS_ERR_INVALID, "mesh: no dimension is named %s",
                     wanted[i]);
            return NULL;
        }
        dims |= 1U << dim;
    }
    return dims ? group_along(mesh, dims) : NULL;
}

int rs_mesh_ndim(const rs_mesh *mesh)
{
    return mesh ? mesh->ndim : 0;
}

const char *rsi_mesh_axis_name(const rs_mesh *mesh, int dim)
{
    return mesh->names[dim];
}

rs_group *rs_mesh_axis(rs_mesh *mesh, int dim)
{
    if (mesh && dim >= 0 && dim < mesh->ndim)
        return group_along(mesh, 1U << dim);
    if (mesh)
        rsi_fail(rs_group_owner(mesh->parent), RS_ERR_INVALID, "mesh: dimension %d is not in 0..%d",
                 dim, mesh->ndim - 1);
    return NULL;
}

void rsi_free_meshes(rs_mesh *first)
{
    for (rs_mesh *mesh = first, *next; mesh; mesh = next) {
        next = mesh->next;
        free(mesh);
    }
}
