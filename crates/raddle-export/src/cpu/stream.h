/* The state that each run passes on to the next. It lives on the heap, and starts empty along an axis
   that grows, and otherwise as zeros. A run's sizes must suit it, and a failed run leaves it as it was. */
typedef struct model_stream model_stream;

/* These two return null if there is no memory. */
model_stream *model_stream_new(void);
model_stream *model_stream_copy(const model_stream *stream);
/* Goes back to before the first run. */
void model_stream_reset(model_stream *stream);
/* How many positions, such as tokens, have been appended to its caches. */
int64_t model_stream_length(const model_stream *stream);
/* Keeps only the first so many. It returns MODEL_BAD_SIZE unless every state is such a cache. */
model_status model_stream_truncate(model_stream *stream, int64_t length);
/* It accepts null. */
void model_stream_free(model_stream *stream);

