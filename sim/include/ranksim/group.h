/* Groups of ranks and named meshes of groups. A handle is one rank's view and lives as long as the
 * world. Constructors return NULL after failing the rank, and every function accepts NULL. */
#ifndef RANKSIM_GROUP_H
#define RANKSIM_GROUP_H

#include <ranksim/world.h>

typedef struct rs_group rs_group;
typedef struct rs_mesh rs_mesh;

enum { RS_MAX_MESH_DIMS = 8 };

/* All ranks, in order; named "world". */
RS_API rs_group *rs_world_group(rs_rank *rank);

/* The group of these world ranks, in this order. Its members, and only they, call it with the same
 * name (at most 63 bytes) and list; it does not block. Calling it again makes another group. */
RS_API rs_group *rs_group_new(rs_rank *rank, const char *name, const int *ranks, int count);

/* A collective of `parent`: members with equal `color` form a group, ordered by `key` and then by
 * position in the parent. A negative color joins none, and gives NULL without an error. */
RS_API rs_group *rs_group_split(rs_group *parent, const char *name, int color, int key);

RS_API int rs_group_size(const rs_group *group);

/* The caller's position in the group. Roots and peers on the bus are such positions. */
RS_API int rs_group_index(const rs_group *group);

/* The world rank at a position, or -1 if there is none. */
RS_API int rs_group_member(const rs_group *group, int index);

/* The rank whose handle this is. */
RS_API rs_rank *rs_group_owner(const rs_group *group);

/* Lays `parent` out as a row-major array with comma-separated dimension names, such as "dp,tp".
 * `sizes` has one entry a name; one may be -1 for whatever remains. It does not block. */
RS_API rs_mesh *rs_mesh_new(rs_group *parent, const char *names, const int *sizes);

/* Megatron's grid: the mesh "pp,dp,tp" with dp = size / (tp * pp), so that tp varies fastest. */
RS_API rs_mesh *rs_mesh_megatron(rs_group *parent, int tp, int pp);

/* The ranks that differ from the caller only along the named dimensions, in mesh order: "tp", or
 * "pp,tp" for Megatron's model-parallel group. The same dimensions give the same group. */
RS_API rs_group *rs_mesh_group(rs_mesh *mesh, const char *names);

RS_API int rs_mesh_ndim(const rs_mesh *mesh);

/* rs_mesh_group for one dimension, by number. */
RS_API rs_group *rs_mesh_axis(rs_mesh *mesh, int dim);

#endif
