#include <sys/auxv.h>

/* The bits are Linux's HWCAP_ASIMDDP and HWCAP2_I8MM. */
static int has_instructions(void) {
  return (getauxval(AT_HWCAP) >> 20 & 1) && (!NEEDS_I8MM || (getauxval(AT_HWCAP2) >> 13 & 1));
}
