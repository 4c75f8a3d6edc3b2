# @mark@.
#
#   make
#   mpirun -n 4 ./run IN_DIR OUT_DIR

MPICC ?= mpicc
CFLAGS ?= @optimised@
# The instruction set, and the arithmetic as it was generated.
KERNEL_FLAGS = @flags@

run: run.o kernels.o
	$(MPICC) $(CFLAGS) $(LDFLAGS) -o $@@ run.o kernels.o -lm

run.o: run.c program.h parts.h files.h sweep.h
	$(MPICC) $(CFLAGS) -c run.c

kernels.o: kernels.c
	$(MPICC) $(CFLAGS) $(KERNEL_FLAGS) -c kernels.c

clean:
	$(RM) *.o run

.PHONY: clean
.DELETE_ON_ERROR:
