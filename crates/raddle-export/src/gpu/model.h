/* @mark@, for a GPU of the kind sm_@architecture@.

   Set device memory aside, copy @name@.weights to it with model_upload, and call model_run:

     model_context context = {weights, workspace, stream, NULL, 0};
     if (model_run(&context, ...) != MODEL_OK) puts(context.error);

   Link with lib@name@.a, the CUDA runtime and -lcuda. Nothing here allocates. */

#ifndef MODEL_INCLUDED
#define MODEL_INCLUDED

#include <stddef.h>
#include <stdint.h>

#ifdef __cplusplus
extern "C" {
#endif

/* The size of @name@.weights, and that of a workspace. */
#define MODEL_WEIGHTS_BYTES ((size_t)@weights_bytes@)
#define MODEL_WORKSPACE_BYTES ((size_t)@workspace_bytes@)
/* Those, and every input and output, must start at a multiple of this many bytes. */
#define MODEL_ALIGNMENT 16

typedef enum {
  MODEL_OK,
  MODEL_BAD_MEMORY,   /* it is null or misaligned, or has the weights of another build */
  MODEL_BAD_SIZE,     /* an input that a shape was computed from has another value */
  MODEL_BAD_INDEX,    /* an index that was read from a tensor is out of range */
  MODEL_BAD_PROCESSOR /* CUDA reports an error, such as that there is no such GPU */
} model_status;

/* What one run uses. Runs may go on at the same time, each with a context and a workspace of its
   own. */
typedef struct {
  /* On the device, and only read. */
  const void *weights;
  /* On the device. Needs no first value, and keeps nothing from one run to the next. */
  void *workspace;
  /* A cudaStream_t, or null for the default stream. */
  void *stream;
  /* After a failure: a sentence that stays valid, and the index or CUDA's error code. */
  const char *error;
  int64_t error_value;
} model_context;

/* Checks the contents of @name@.weights, in the host's memory, and copies them to the device. */
model_status model_upload(model_context *context, const void *file);

/* Queues the kernels on the stream, and waits for them only if it has values to check. Tensors are
   on the device, dense and row-major, and no output may overlap anything else. An f16 or bf16 is
   passed as its bits, and a bool as a byte of 0 or 1. After a failure the outputs mean nothing.

@description@*/
model_status model_run(model_context *context@parameters@);

#ifdef __cplusplus
}
#endif

#endif
