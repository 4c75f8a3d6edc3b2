/* @mark@. It checks a run's arguments and launches the kernels. */

#include <cuda.h>
#include <cuda_runtime.h>
#include <string.h>

#include "@name@.h"
#include "kernels.cu"

static model_status refuse(model_context *context, model_status status, const char *error,
                           int64_t value) {
  context->error = error, context->error_value = value;
  return status;
}

#define TRY(call) \
  if (cudaError_t error = call) return refuse(context, MODEL_BAD_PROCESSOR, cudaGetErrorString(error), error)
#define READ(to, from) \
  TRY(cudaMemcpyAsync(&to, from, sizeof to, cudaMemcpyDeviceToHost, stream)); \
  TRY(cudaStreamSynchronize(stream))

/* Lists run from the innermost dimension. */
struct map_shape {
  CUtensorMapDataType type;
  cuuint32_t rank;
  CUtensorMapSwizzle swizzle;
  cuuint64_t dims[5], strides[5];
  cuuint32_t box[5], element_strides[5];
};

[[maybe_unused]] static cudaError_t encode(CUtensorMap *map, const void *base, const map_shape &shape) {
  return (cudaError_t)cuTensorMapEncodeTiled(
      map, shape.type, shape.rank, (void *)base, shape.dims, shape.strides, shape.box,
      shape.element_strides, CU_TENSOR_MAP_INTERLEAVE_NONE, shape.swizzle,
      CU_TENSOR_MAP_L2_PROMOTION_L2_128B, CU_TENSOR_MAP_FLOAT_OOB_FILL_NONE);
}

/* The memory that a field has in a step of its loop. */
template <class... T> static const char *in_turn(long long step, T... memories) {
  const char *const all[] = {memories...};
  return all[step % sizeof...(T)];
}

/* Persistent blocks are at most `resident` for each multiprocessor. */
template <class... T>
static cudaError_t launch(const void *kernel, dim3 grid, unsigned resident, dim3 block, int shared_bytes,
                          cudaStream_t stream, const T &...values) {
  int device, count;
  if (resident && !cudaGetDevice(&device) && !cudaDeviceGetAttribute(&count, cudaDevAttrMultiProcessorCount, device))
    grid.x = grid.x < resident * count ? grid.x : resident * count;
  void *parameters[] = {(void *)&values...};
  cudaError_t error = cudaFuncSetAttribute(kernel, cudaFuncAttributeMaxDynamicSharedMemorySize, shared_bytes);
  return error ? error : cudaLaunchKernel(kernel, grid, block, parameters, shared_bytes, stream);
}

model_status model_upload(model_context *context, const void *file) {
  static const unsigned char header[] = {@header@};
  if (memcmp(file, header, sizeof header))
    return refuse(context, MODEL_BAD_MEMORY, "these are not the weights that were written with this code", 0);
  TRY(cudaMemcpy((void *)context->weights, file, MODEL_WEIGHTS_BYTES, cudaMemcpyHostToDevice));
  TRY(cudaStreamSynchronize(0));
  return refuse(context, MODEL_OK, NULL, 0);
}

model_status model_run(model_context *context@parameters@) {
  [[maybe_unused]] char *weights = (char *)context->weights, *workspace = (char *)context->workspace;
  const void *const all[] = {weights, workspace@ports@};
  for (const void *each : all)
    if (!each || (uintptr_t)each % MODEL_ALIGNMENT)
      return refuse(context, MODEL_BAD_MEMORY, "all memory must start at multiples of MODEL_ALIGNMENT", 0);
  [[maybe_unused]] cudaStream_t stream = (cudaStream_t)context->stream;
  [[maybe_unused]] void *record = workspace + @arena_bytes@;
  [[maybe_unused]] raddle_fault fault;
  /* CUDA 12's type asks for only 64. */
  [[maybe_unused]] alignas(128) CUtensorMap maps[@most_maps@];

@calls@  return refuse(context, MODEL_OK, NULL, 0);
}
