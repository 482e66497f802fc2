/* Meshes live as long as their world. */
#ifndef RSI_MESH_H
#define RSI_MESH_H

#include <ranksim/group.h>

/* Frees a rank's list of meshes. */
void rsi_free_meshes(rs_mesh *first);

#endif
