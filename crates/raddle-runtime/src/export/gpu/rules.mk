# @mark@. @name@.h says how to call the program.
#
#   make    lib@name@.a, and ./run IN_DIR OUT_DIR. It needs the CUDA toolkit, 12.0 or later.

NVCC ?= nvcc
CFLAGS ?= -O2
# Plain sm_90 lacks the matrix instructions.
KERNEL_FLAGS = -std=c++17 -O2 --fmad=false -gencode=arch=compute_90a,code=sm_90a -Xcompiler -fPIC -diag-suppress 177,186,550

all: lib@name@.a run

lib@name@.a: launch.o
	$(RM) $@@
	$(AR) rcs $@@ launch.o

run: run.o staged.o lib@name@.a
	$(NVCC) $(KERNEL_FLAGS) $(LDFLAGS) -o $@@ run.o staged.o lib@name@.a -lcuda -lm

launch.o: kernels.cu

%.o: %.cu @name@.h
	$(NVCC) $(KERNEL_FLAGS) -c $<

run.o: run.c @name@.h
	$(CC) $(CFLAGS) -DTHREADS=0 -Dmodel_run=model_run_staged -c run.c

clean:
	$(RM) *.o lib@name@.a run

.PHONY: all clean
.DELETE_ON_ERROR:
