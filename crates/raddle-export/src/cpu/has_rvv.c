#if defined __linux__ && __STDC_HOSTED__
#include <setjmp.h>
#include <signal.h>
#include <sys/auxv.h>

/* A draft of the extension refuses this setting, and so gives a length of 0. */
static int try_instructions(void) {
  long length;
  __asm__ volatile(".insn i 0x57, 7, %0, x0, 0xc8" : "=r"(length)); /* vsetvli e16, m1, ta, ma */
  if (NEEDS_F16 && length) /* vfadd.vv v8, v16, v16 and fadd.h ft0, ft0, ft0 */
    __asm__ volatile(".4byte 0x03081457, 0x04007053" ::: "ft0");
  return length != 0;
}

static sigjmp_buf before_trying;

static void give_up(int signal) { siglongjmp(before_trying, signal); }

/* Where the system does not vouch for the instructions, they are tried under a handler. */
static int has_instructions(void) {
  if (!NEEDS_F16 && getauxval(AT_HWCAP) >> ('V' - 'A') & 1) return try_instructions();
  static int is_trying;
  while (__atomic_exchange_n(&is_trying, 1, __ATOMIC_ACQUIRE)) {}
  struct sigaction own = {.sa_handler = give_up}, usual;
  sigaction(SIGILL, &own, &usual);
  volatile int works = 0;
  if (!sigsetjmp(before_trying, 1)) works = try_instructions();
  sigaction(SIGILL, &usual, NULL);
  __atomic_store_n(&is_trying, 0, __ATOMIC_RELEASE);
  return works;
}
#else
/* With no system there is nobody to ask. */
static int has_instructions(void) { return 1; }
#endif
