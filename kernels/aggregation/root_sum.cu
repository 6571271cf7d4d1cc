// GraphSAGE's fused aggregation, and its gradient.
#include "aggregation/row_sum.cuh"

DEFINE_ROW_SUM_KERNELS(sum_with_root, WITH_ROOT, 4)
DEFINE_WIDE_ROW_SUM_KERNEL(sum_with_root, WITH_ROOT, 3)
DEFINE_ROW_SUM_KERNELS(sum_root_gradient, WITH_ROOT_GRADIENT, 4)
DEFINE_WIDE_ROW_SUM_KERNEL(sum_root_gradient, WITH_ROOT_GRADIENT, 4)
