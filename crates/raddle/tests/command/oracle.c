/* Prints the largest error of a function's results, in roundings, against the C library's `long
   double`. Each file holds COUNT values of REAL after its header. */
#include <float.h>
#include <math.h>
#include <stdio.h>
#include <stdlib.h>

static REAL *values(const char *path) {
  FILE *file = fopen(path, "rb");
  REAL *all = malloc(COUNT * sizeof(REAL));
  if (!file || fseek(file, -COUNT * (long)sizeof(REAL), SEEK_END) || !fread(all, sizeof(REAL), COUNT, file)) exit(1);
  return all;
}

static double error(REAL found, long double right) {
  int is_single = sizeof(REAL) == 4;
  long double unit = (is_single ? FLT_EPSILON : DBL_EPSILON) / 2, least = is_single ? FLT_TRUE_MIN : DBL_TRUE_MIN;
  if (isnan(right) || isnan(found)) return isnan(right) && isnan(found) ? 0 : INFINITY;
  if (!signbit(found) != !signbit(right)) return INFINITY;
  if (right == 0 || isinf((REAL)right)) return found == (REAL)right ? 0 : INFINITY;
  /* A subnormal result may also be off by its last place. */
  return (fabsl(found - right) - least) / (unit * fabsl(right));
}

#define MEASURE(name, ...) { \
  REAL *found = values("out/" #name ".npy"); \
  double worst = 0; \
  long at = 0; \
  for (long n = 0; n < COUNT; n++) { \
    double own = error(found[n], name##l(__VA_ARGS__)); \
    if (own > worst) worst = own, at = n; \
  } \
  printf(#name " %.2f at %.17g, %.17g\n", worst, x[at], y[at]); }

int main(void) {
  REAL *x = values("in/x.npy"), *y = values("in/y.npy");
  MEASURES
}
