#include <autokernel/target.cuh>

#include "inputs.cuh"
#include "reference.cuh"
#include "sizes.cuh"
