// The attention-weighted sum of features that all heads share, and its gradient.
#include "aggregation/row_sum.cuh"

DEFINE_ROW_SUM_KERNELS(sum_shared_heads, SHARED_HEADS, /*min_blocks=*/3)
DEFINE_ROW_SUM_KERNELS(sum_shared_gradient, SHARED_HEADS_GRADIENT, /*min_blocks=*/4)
DEFINE_WIDE_ROW_SUM_KERNEL(sum_shared_gradient, SHARED_HEADS_GRADIENT, /*min_blocks=*/4)
