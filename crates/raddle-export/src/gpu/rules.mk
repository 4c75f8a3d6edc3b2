# @mark@. @name@.h says how to call the program.
#
#   make    lib@name@.a, and ./run IN_DIR OUT_DIR. It needs the CUDA toolkit, 12.0 or later.

NVCC ?= nvcc
CFLAGS ?= -O2
KERNEL_FLAGS = -std=c++17 -O2 --fmad=false -gencode=arch=compute_@architecture@,code=sm_@architecture@ -Xcompiler -fPIC -diag-suppress 177,186,550

@guard@
all: lib@name@.a run

lib@name@.a: raddle-launch.o
	@@$(call GUARD,$@@,model_upload)
	$(RM) $@@
	$(AR) rcs $@@ $<

run: raddle-run.o raddle-staged.o lib@name@.a
	@@$(call GUARD,$@@,$(RUN_TEXT))
	$(NVCC) $(KERNEL_FLAGS) $(LDFLAGS) -o $@@ $^ -lcuda -lm

raddle-launch.o: kernels.cu

raddle-%.o: %.cu @name@.h
	$(NVCC) $(KERNEL_FLAGS) -c $< -o $@@

raddle-run.o: run.c @name@.h
	$(CC) $(CFLAGS) -DTHREADS=0 -Dmodel_run=model_run_staged -c $< -o $@@

clean:
	$(RM) $(patsubst %,raddle-%.o,launch staged run)
	@@! $(call IS_OURS,lib@name@.a,model_upload) || $(RM) lib@name@.a
	@@! $(call IS_OURS,run,$(RUN_TEXT)) || $(RM) run

.PHONY: all clean
.DELETE_ON_ERROR:
