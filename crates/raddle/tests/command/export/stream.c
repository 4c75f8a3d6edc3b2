/* Feeds the file `rows` to streams, and prints each run's length and result. */
#include <stdio.h>
#include <stdlib.h>

#include "model.h"

enum { WIDTH = 16 };
static float rows[136][WIDTH];
static _Alignas(MODEL_ALIGNMENT) char weights[MODEL_WEIGHTS_BYTES];

static model_status add(model_stream *stream, int64_t past, int64_t count) {
  size_t bytes = model_workspace_bytes(past, count) / MODEL_ALIGNMENT * MODEL_ALIGNMENT;
  model_context context = {weights, aligned_alloc(MODEL_ALIGNMENT, bytes + MODEL_ALIGNMENT), NULL, NULL, 0};
  float y[WIDTH];
  model_status status = model_run(&context, stream, past, count, rows[past], y);
  free(context.workspace);
  if (status) return status;
  printf("%d", (int)model_stream_length(stream));
  for (int n = 0; n < WIDTH; n++) printf(" %.9g", y[n]);
  puts("");
  return status;
}

int main(void) {
  if (!fread(rows, sizeof rows, 1, fopen("rows", "rb"))) return 1;
  if (!fread(weights, sizeof weights, 1, fopen("c/model.weights", "rb"))) return 1;
  model_stream *stream = model_stream_new();
  const int counts[] = {62, 1, 1, 1, 70, 1};
  for (int n = 0; n < 6; n++) add(stream, model_stream_length(stream), counts[n]);
  if (add(stream, 5, 1) != MODEL_BAD_SIZE || model_stream_truncate(stream, 137) != MODEL_BAD_SIZE) return 2;
  model_stream_truncate(stream, 60);
  model_stream *other = model_stream_copy(stream);
  add(stream, 60, 9);
  add(other, 60, 1);
  model_stream_reset(stream);
  add(stream, 0, 2);
  model_stream_free(stream);
  model_stream_free(other);
}
