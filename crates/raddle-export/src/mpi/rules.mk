# @mark@.
#
#   make
#   mpirun -n 4 ./run IN_DIR OUT_DIR

MPICC ?= mpicc
CFLAGS ?= @optimised@
# The instruction set, and the arithmetic as it was generated.
KERNEL_FLAGS = @flags@

@guard@
run: raddle-run.o raddle-kernels.o
	@@$(call GUARD,$@@,$(RUN_TEXT))
	$(MPICC) $(CFLAGS) $(LDFLAGS) -o $@@ $^ -lm -pthread

raddle-run.o: run.c program.h parts.h files.h steps.h
	$(MPICC) $(CFLAGS) -pthread -c $< -o $@@

raddle-kernels.o: kernels.c
	$(MPICC) $(CFLAGS) $(KERNEL_FLAGS) -c $< -o $@@

clean:
	$(RM) raddle-run.o raddle-kernels.o
	@@! $(call IS_OURS,run,$(RUN_TEXT)) || $(RM) run

.PHONY: clean
.DELETE_ON_ERROR:
