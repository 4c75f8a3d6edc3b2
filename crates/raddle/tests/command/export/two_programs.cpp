// Two exported programs in one, each run from several threads at once on shared weights.

#include <cmath>
#include <cstdio>
#include <cstdlib>
#include <cstring>
#include <thread>
#include <vector>

#include "first/first.h"
#include "second/second.h"

#define CHECK(test) ((test) ? (void)0 : (std::fprintf(stderr, "failed: %s\n", #test), std::exit(1)))

alignas(FIRST_ALIGNMENT) static char first_weights[FIRST_WEIGHTS_BYTES];
alignas(SECOND_ALIGNMENT) static char second_weights[SECOND_WEIGHTS_BYTES];

static void load(const char *path, char *weights, size_t bytes) {
  std::FILE *file = std::fopen(path, "rb");
  CHECK(file && std::fread(weights, 1, bytes, file) == bytes);
  std::fclose(file);
}

static std::vector<float> classify(int seed, first_pool *pool) {
  std::vector<float> image(3 * 32 * 32), probabilities(10);
  for (size_t n = 0; n < image.size(); n++) image[n] = std::sin(n * 0.1f * (seed + 1));
  void *workspace = std::aligned_alloc(FIRST_ALIGNMENT, FIRST_WORKSPACE_BYTES);
  std::memset(workspace, 0xff, FIRST_WORKSPACE_BYTES);
  first_context context = {first_weights, workspace, pool, nullptr, 0};
  CHECK(first_run(&context, image.data(), probabilities.data()) == FIRST_OK);
  std::free(workspace);
  return probabilities;
}

int main() {
  load("first/first.weights", first_weights, sizeof first_weights);
  load("second/second.weights", second_weights, sizeof second_weights);
  CHECK(classify(0, nullptr) != classify(1, nullptr));

  std::vector<std::thread> callers;
  for (int seed = 0; seed < 4; seed++)
    callers.emplace_back([seed, alone = classify(seed, nullptr)] {
      first_pool *pool = seed % 2 ? first_pool_start(3) : nullptr;
      for (int n = 0; n < 50; n++) CHECK(classify(seed, pool) == alone);
      first_pool_stop(pool);
    });

  alignas(SECOND_ALIGNMENT) static char workspace[SECOND_WORKSPACE_BYTES];
  second_context context = {second_weights, workspace, second_pool_start(2), nullptr, 0};
  float x[] = {1, 1, 1, 1, 0, 0}, y[6];
  CHECK(second_run(&context, 2, 3, x, y) == SECOND_OK);
  CHECK(std::fabs(y[0] - 1 / 3.0) < 1e-6 && std::fabs(y[3] - 1 / (1 + 2 / std::exp(1))) < 1e-6);
  CHECK(second_run(&context, 2, 501, x, y) == SECOND_BAD_SIZE && context.error_value == 501);
  CHECK(std::strstr(context.error, "`C` must be from 1 to 500"));
  context.weights = first_weights;
  CHECK(second_run(&context, 2, 3, x, y) == SECOND_BAD_MEMORY);
  context.weights = second_weights, context.workspace = workspace + 4;
  CHECK(second_run(&context, 2, 3, x, y) == SECOND_BAD_MEMORY);
  second_pool_stop(context.pool);
  for (auto &caller : callers) caller.join();
}
