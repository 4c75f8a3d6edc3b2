/* @mark@, for the target @target@.

   Read @name@.weights into memory, set a workspace aside, and call model_run:

     model_context context = {weights, workspace, NULL, NULL, 0};
     if (model_run(&context, ...) != MODEL_OK) puts(context.error);

   Link with lib@name@.a and -lm, and with -pthread if you start a pool. Without a pool or a stream,
   nothing here uses the heap or the operating system. */

#ifndef MODEL_INCLUDED
#define MODEL_INCLUDED

#include <stddef.h>
#include <stdint.h>

#ifdef __cplusplus
extern "C" {
#endif

/* The size of @name@.weights and, if each size has a declared range, of a workspace for any run. */
#define MODEL_WEIGHTS_BYTES ((size_t)@weights_bytes@)
@workspace_macro@/* Both must start at a multiple of this many bytes. Large programs run faster in huge pages. */
#define MODEL_ALIGNMENT 64

typedef enum {
  MODEL_OK,
  MODEL_BAD_MEMORY,   /* it is null or misaligned, or has the weights of another build */
  MODEL_BAD_SIZE,     /* a size is not one that the program was built for */
  MODEL_BAD_INDEX,    /* an index that was read from a tensor is out of range */
  MODEL_BAD_PROCESSOR /* this processor lacks instructions of the target */
} model_status;

typedef struct model_pool model_pool;

/* What one run uses. Runs may go on at the same time, each with a context, a workspace and a pool
   of its own. */
typedef struct {
  /* Only read, so runs may share them, and they may lie in ROM. */
  const void *weights;
  /* Needs no first value, and keeps nothing from one run to the next. */
  void *workspace;
  /* Or null, to run on the calling thread alone. */
  model_pool *pool;
  /* After a failure: a sentence that stays valid, and the size or the index at fault. */
  const char *error;
  int64_t error_value;
} model_context;

@stream_header@/* Computes the outputs. Tensors are dense and row-major, and no output may overlap anything else,
   except that a stencil's field may be both an input and its output, which saves a copy. An f16 or
   bf16 is passed as its bits, and a bool as a byte of 0 or 1. After a failure the outputs mean
   nothing.

@description@*/
model_status model_run(model_context *context@stream_parameter@@parameters@);

/* The size of a workspace for a run with these sizes, which must be within their ranges. */
size_t model_workspace_bytes(@size_parameters@);

/* Starts `threads - 1` POSIX threads, which share each run with its caller. Any number from 1 to
   1024 gives the same bits. Returns null if the system refuses. */
model_pool *model_pool_start(int threads);
/* Ends the threads, which no run may be using. It accepts null. */
void model_pool_stop(model_pool *pool);

#ifdef __cplusplus
}
#endif

#endif
