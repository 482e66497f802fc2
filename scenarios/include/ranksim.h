/* All of ranksim. */
#ifndef RANKSIM_H
#define RANKSIM_H

#include <ranksim/checkpoint.h>
#include <ranksim/collective.h>
#include <ranksim/context_parallel.h>
#include <ranksim/data_parallel.h>
#include <ranksim/depth_parallel.h>
#include <ranksim/expert_parallel.h>
#include <ranksim/grid_optim.h>
#include <ranksim/optim.h>
#include <ranksim/pipeline.h>
#include <ranksim/scenario.h>
#include <ranksim/sharded.h>
#include <ranksim/tensor_parallel.h>
#include <ranksim/training.h>
#include <ranksim/transformer.h>

#endif
