#include <stdlib.h>
#include <string.h>

enum { STATES = @state_count@, EXTENTS = @extent_count@ };

/* For each state, whether runs append to it. For each of their axes, 1 if it grows and 2 if by appending. */
static const char is_appended[] = {@is_appended@}, growth[] = {@growth@};

typedef struct { char *bytes; size_t room, used; } state_memory;

struct model_stream {
  int has_run;
  raddle_int extents[EXTENTS + 1];
  /* A state that is not appended to is written into `next`. */
  state_memory now[STATES], next[STATES];
};

static int reserve(state_memory *memory, size_t bytes) {
  if (memory->bytes && bytes <= memory->room) return 1;
  size_t room = (size_t)padded((raddle_int)(2 * bytes + 1));
  char *larger = aligned_alloc(MODEL_ALIGNMENT, room);
  if (!larger) return 0;
  if (memory->used) memcpy(larger, memory->bytes, memory->used);
  free(memory->bytes);
  memory->bytes = larger, memory->room = room;
  return 1;
}

/* `extents` are those of the inputs. `bytes` has the size of each input, and then of each output. */
static model_status begin(model_context *context, model_stream *stream, const raddle_int *extents,
                          const raddle_int *bytes) {
  if (!stream) return refuse(context, MODEL_BAD_MEMORY, "a run needs a stream", 0);
  for (int n = 0; n < EXTENTS; n++)
    if (stream->has_run ? extents[n] != stream->extents[n] : growth[n] && extents[n])
      return refuse(context, MODEL_BAD_SIZE, "the sizes are not those of the stream's state", extents[n]);
  for (int n = 0; n < STATES; n++) {
    state_memory *written = is_appended[n] ? &stream->now[n] : &stream->next[n];
    if (!reserve(&stream->now[n], (size_t)bytes[n]) || !reserve(written, (size_t)bytes[STATES + n]))
      return refuse(context, MODEL_BAD_MEMORY, "the state does not fit in memory", 0);
    if (!stream->has_run) memset(stream->now[n].bytes, 0, (size_t)bytes[n]);
  }
  return MODEL_OK;
}

/* `extents` are those of the outputs. */
static void advance(model_stream *stream, const raddle_int *extents, const raddle_int *bytes) {
  for (int n = 0; n < STATES; n++) {
    state_memory old = stream->now[n];
    if (!is_appended[n]) stream->now[n] = stream->next[n], stream->next[n] = old;
    stream->now[n].used = (size_t)bytes[STATES + n];
  }
  memcpy(stream->extents, extents, sizeof stream->extents);
  stream->has_run = 1;
}

model_stream *model_stream_new(void) { return calloc(1, sizeof(model_stream)); }

model_stream *model_stream_copy(const model_stream *stream) {
  model_stream *other = model_stream_new();
  if (!other || !stream->has_run) return other;
  for (int n = 0; n < STATES; n++) {
    if (!reserve(&other->now[n], stream->now[n].used)) return model_stream_free(other), NULL;
    memcpy(other->now[n].bytes, stream->now[n].bytes, other->now[n].used = stream->now[n].used);
  }
  memcpy(other->extents, stream->extents, sizeof stream->extents);
  other->has_run = 1;
  return other;
}

void model_stream_reset(model_stream *stream) {
  for (int n = 0; n < STATES; n++) free(stream->now[n].bytes), free(stream->next[n].bytes);
  memset(stream, 0, sizeof *stream);
}

int64_t model_stream_length(const model_stream *stream) {
  for (int n = 0; n < EXTENTS; n++)
    if (growth[n] == 2) return stream->extents[n];
  return 0;
}

model_status model_stream_truncate(model_stream *stream, int64_t length) {
  if (memchr(is_appended, 0, STATES) || length < 0 || length > model_stream_length(stream))
    return MODEL_BAD_SIZE;
  for (int n = 0; n < EXTENTS; n++)
    if (growth[n] && stream->extents[n] > length) stream->extents[n] = length;
  return MODEL_OK;
}

void model_stream_free(model_stream *stream) {
  if (stream) model_stream_reset(stream);
  free(stream);
}

