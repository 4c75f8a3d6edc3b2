/* Leaves a program one processor, refuses it threads, and prints its advice on pages. */
#define _GNU_SOURCE
#include <sched.h>
#include <stdio.h>
#include <sys/mman.h>

__attribute__((constructor)) static void pin(void) {
  cpu_set_t one = {0};
  CPU_SET(sched_getcpu(), &one);
  sched_setaffinity(0, sizeof one, &one);
}

int __wrap_pthread_create(void) { return 1; }

int __wrap_madvise(void *start, size_t bytes, int advice) {
  return puts(advice == MADV_HUGEPAGE ? "huge pages" : "small pages") < 0;
}
