/* The order in which real libraries take the terms of a reduction. */
#ifndef RSI_ORDER_H
#define RSI_ORDER_H

#include "call.h"

/* How the elements up to `end` are reduced. */
typedef struct {
    int64_t end;
    int tree;             /* 1 or 2 for one of the two trees, or 0 for a chain */
    int first, direction; /* a chain takes member `first`, then first + direction, ... */
} rsi_route;

/* The route of `element`, an index into the members' inputs. */
rsi_route rsi_route_of(const rsi_call *call, rs_order order, int64_t element);

/* The children of a node in a tree of `size` nodes whose root is 0; returns how many. */
int rsi_tree_children(int node, int size, int children[2]);

/* The member at a node of tree 1 or 2. */
int rsi_tree_member(int tree, int node, int size);

#endif
