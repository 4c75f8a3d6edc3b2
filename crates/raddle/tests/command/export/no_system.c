/* Runs an exported softmax on RISC-V with no C library. Its one system call is the exit. */

#include "second.h"

__asm__(".section .rodata\n.balign 64\nweights: .incbin \"second.weights\"\n.text");
extern const char weights[];
_Alignas(SECOND_ALIGNMENT) static char workspace[SECOND_WORKSPACE_BYTES];
static float x[3][100], y[3][100];

void _start(void) {
  second_context context = {weights, workspace, 0, 0, 0};
  int is_right = second_run(&context, 3, 100, x[0], y[0]) == SECOND_OK;
  is_right &= y[2][99] > 0.00999f && y[2][99] < 0.01001f;
  __asm__ volatile("mv a0, %0\nli a7, 93\necall" ::"r"((long)!is_right) : "a0", "a7");
}
