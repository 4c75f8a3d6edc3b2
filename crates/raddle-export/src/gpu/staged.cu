/* @mark@. Lets ./run, whose memory is the host's, call the program. */

#include <cuda_runtime.h>

#include "@name@.h"

#define TRY(call) \
  if (cudaError_t error = call) return host->error = cudaGetErrorString(error), MODEL_BAD_PROCESSOR

extern "C" model_status model_run_staged(model_context *host@parameters@) {
  void *const tensors[] = {@tensors@};
  static const size_t bytes[] = {@bytes@};
  static void *on_device[@tensor_count@ + 1];
  static model_context context;
  model_status status = MODEL_OK;
  if (!context.weights) {
    TRY(cudaMalloc((void **)&context.weights, MODEL_WEIGHTS_BYTES));
    TRY(cudaMalloc(&context.workspace, MODEL_WORKSPACE_BYTES));
    for (int n = 0; n < @tensor_count@; n++) TRY(cudaMalloc(&on_device[n], bytes[n] + 1));
    status = model_upload(&context, host->weights);
  }
  for (int n = 0; n < @input_count@; n++) TRY(cudaMemcpy(on_device[n], tensors[n], bytes[n], cudaMemcpyHostToDevice));
  if (status == MODEL_OK) status = model_run(&context@arguments@);
  for (int n = @input_count@; n < @tensor_count@ && status == MODEL_OK; n++)
    TRY(cudaMemcpy(tensors[n], on_device[n], bytes[n], cudaMemcpyDeviceToHost));
  host->error = context.error, host->error_value = context.error_value;
  return status;
}
